# When things appear in the development footage, in seconds. Model-labelled from contact sheets,
# and fixed with the phrases and the split before anything was tuned.
#
# A thing that a video does not list is absent from it. `unsure` leaves it out of the score, as does
# not listing a kind of person or vehicle where there are people or vehicles. What stays parked
# throughout does not appear.
kinds:
  person: [man, woman, helmet, umbrella]
  vehicle: [bus, truck, motorcycle, red car, white van]
phrases:
  people and vehicles:
    a person: person
    a person in the room: person
    someone at the gate: person
    an intruder: person
    somebody walking: person
    a car: vehicle
    a vehicle: vehicle
    cars on the road: vehicle
    a bus: bus
    a truck: truck
    a motorbike: motorcycle
  with an attribute:
    a man: man
    a woman: woman
    a person wearing a helmet: helmet
    a person with an umbrella: umbrella
    a red car: red car
    a white van: white van
  others:
    a dog: dog
tuning:
  quiet/one-by-one-person-detection:
    {person: 6-20 23-45 50-70 75-87 92-120 123-136, woman: 6-20 50-70 92-120, man: 23-45 75-87 123-136, helmet: none, umbrella: none}
  everyday/428_AI_Hub_lane_by_day: {person: 35-45 56-83, helmet: none, umbrella: none}
  everyday/429_AI_Hub_lane_by_day: {person: 42-71, umbrella: none}
  everyday/432_AI_Hub_lane_by_day: {person: 32-68 163-182, helmet: none, umbrella: none}
  everyday/440_AI_Hub_lane_by_day: {person: 16-25 46-58, umbrella: none, dog: unsure}
  everyday/441_AI_Hub_lane_by_day: {person: 25-33, helmet: none, umbrella: none}
  everyday/285_person_at_night: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  everyday/307_atrium: {person: 1-14, helmet: none, umbrella: none}
  everyday/204_shop_corridor: {person: all, helmet: none, umbrella: none}
  everyday/356_underpass: {person: all, man: all, helmet: none, umbrella: none}
  everyday/022_driveway: {}
  incidents/129_stealing: {person: 0-19 25-32, helmet: none, umbrella: none}
  falls_home/subject1-adl-10: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  falls_home/subject2-adl-23: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  falls_home/subject3-adl-18: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  falls_home/subject4-adl-19: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  street/Normal_Videos_015_x264: {person: all, helmet: none, umbrella: none}
  street/Normal_Videos_129_x264: {person: all, helmet: all, umbrella: none, vehicle: unsure}
  street/car-detection:
    {vehicle: 4-9 14-19 25-28, red car: 14-19, white van: none, bus: none, truck: none, motorcycle: none}
  street/Traffic2: {person: unsure, helmet: all, umbrella: none, vehicle: all, motorcycle: all, red car: 11-14, bus: none}
  street/Normal_Videos_006_x264: {person: unsure, vehicle: all, bus: none, motorcycle: none}
  everyday/007_motorway: {person: unsure, vehicle: all, truck: 17-27, white van: 1-29, bus: none}
  everyday/008_freeway: {vehicle: all, bus: none, motorcycle: none}
  everyday/118_highway: {vehicle: all, red car: 1-7, bus: none, truck: none, white van: none, motorcycle: none}
  everyday/280_road_from_above: {vehicle: all, red car: 0-1 11-15 18-20, bus: none}
  everyday/239_London_JamCam: {person: unsure, vehicle: all, white van: all, truck: all, red car: none}
  everyday/244_London_JamCam: {person: unsure, vehicle: all, white van: 2-9, red car: none}
  everyday/242_London_JamCam: {person: unsure, vehicle: all, bus: 2-10, motorcycle: none}
  fires/000_hill_fire: {}
  fires/081_forest_fire: {}
held out:
  everyday/430_AI_Hub_lane_at_night: {person: 41-108, helmet: none, umbrella: none}
  everyday/433_AI_Hub_lane_at_night: {person: 25-50, helmet: none, umbrella: none}
  everyday/442_AI_Hub_lane_at_night: {person: 50-108, helmet: none, umbrella: none}
  everyday/443_AI_Hub_lane_at_night: {person: 41-100, helmet: none, umbrella: none}
  everyday/172_stairwell: {person: all, man: all, woman: 2-7 31-36, helmet: none, umbrella: none}
  everyday/215_stairwell: {person: 4-12, helmet: none, umbrella: none}
  everyday/171_porch: {person: unsure, dog: unsure}
  everyday/208_CDnet_pedestrians: {person: 1-13, man: 9-13, woman: 1-9, umbrella: none, vehicle: unsure}
  everyday/201_escalator: {person: 0-10, helmet: none, umbrella: none}
  everyday/427_shop: {person: all, helmet: none, umbrella: none}
  everyday/374_EPFL_lab: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  everyday/286_pedestrians: {person: 1-31, helmet: none, umbrella: none}
  everyday/088_Oxford_TownCentre: {person: all, umbrella: none, vehicle: unsure}
  everyday/010_rainy_street: {person: all, man: all, umbrella: all, helmet: none, vehicle: unsure}
  everyday/905_PETS2001_campus: {person: all, umbrella: none, vehicle: unsure}
  everyday/281_street: {person: all, umbrella: none, vehicle: all, red car: 2-6 14-18}
  incidents/132_car_vandalism_at_night: {person: 9-25, helmet: none, umbrella: none}
  incidents/354_burglary: {person: 0-23 29-45 63-79, woman: none, helmet: none, umbrella: none}
  incidents/120_driveway_fight: {person: 3-65, man: 3-65, helmet: none, umbrella: none, dog: 0-65, vehicle: unsure}
  incidents/128_stealing: {person: 9-25, umbrella: none, vehicle: 1-27, bus: none, truck: none, white van: none, motorcycle: none}
  falls_lab/adl-10: {person: all, man: all, woman: none, helmet: none, umbrella: none}
  falls_lab/adl-37: {person: 1-12, man: 1-12, woman: none, helmet: none, umbrella: none}
  street/Normal_Videos_929_x264: {person: all, man: all, helmet: none, umbrella: none}
  street/Normal_Videos_345_x264: {person: all, helmet: none, umbrella: none}
  everyday/907_road:
    {vehicle: 2-6 9-17 19-31 34-38 40-46 48-56, red car: 3-5 28-31, white van: 19-27, bus: 40-44, truck: none, motorcycle: none}
  everyday/245_road_from_above: {vehicle: 1-12, bus: none, white van: none, motorcycle: none}
  everyday/188_highway: {vehicle: all, truck: 0-4 7-12 17-20, bus: none, motorcycle: none}
  everyday/426_traffic:
    {person: 9-15, helmet: 9-15, umbrella: none, vehicle: 0-22, motorcycle: 9-15, red car: 0-11, white van: 0-12, truck: 4-9 15-21, bus: none}
  everyday/033_highway: {vehicle: all, motorcycle: none}
  everyday/205_highway: {vehicle: all, truck: 1-7, red car: 3-7, bus: none, motorcycle: none}
  everyday/247_highway: {vehicle: all, bus: none, motorcycle: none}
  everyday/240_London_JamCam: {person: unsure, vehicle: all, bus: all, white van: all}
  everyday/241_London_JamCam: {person: unsure, vehicle: all, truck: 2-8, red car: none}
  everyday/243_London_JamCam: {person: unsure, vehicle: all, bus: all}
  fires/107_burning_model_house: {}
  fires/176_hill_fire_at_night: {}
