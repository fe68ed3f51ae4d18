# What the starter model looks for, and what it takes for ordinary. See Event in prompts.py.
kinds:
- name: fight
  bias: -2
  jolt: 1
  extent: 0.5
  phrases:
  - people fighting
  - two men throwing punches at each other
  - a brawl with people kicking and shoving
  - a man violently hitting another person
  - people wrestling and grabbing each other in a fight
  - a person being beaten up on the ground
  - a gang assaulting a victim
  - a man attacking someone with a stick
- name: robbery
  bias: -2
  jolt: 0.5
  phrases:
  - a robber pointing a gun at a cashier
  - an armed hold-up in a shop
  - a man threatening someone with a knife
  - a masked robber jumping over a counter
  - a thief snatching a bag from a victim
- name: break-in
  bias: -2
  jolt: 0.5
  phrases:
  - a burglar forcing a door with a crowbar
  - a hooded intruder climbing through a window
  - a masked thief ransacking a room
  - a thief breaking into a parked car
- name: vandalism
  bias: -2
  jolt: 0.5
  phrases:
  - a vandal smashing glass with a bat
  - a person kicking and wrecking property
  - a vandal spraying graffiti on a wall
  - a person throwing a rock at a shop window
- name: road accident
  bias: -2
  jolt: 1.25
  extent: 1
  surge: 0.5
  phrases:
  - a car crash
  - the moment two cars collide
  - a car hitting a motorcycle
  - a motorcyclist thrown onto the road in a crash
  - a pedestrian being hit by a car
  - a vehicle flipping over in an accident
  - a truck crashing with dust and flying debris
  - a car skidding out of control
- name: fall
  lasting: true
  bias: -3
  drop: 1.25
  phrases:
  - a person falling to the floor
  - a person losing balance and falling over
  - a person collapsed on the floor
  - an unconscious person lying on the ground
  - an injured person lying face down on the floor
  - a person who slipped and fell
- name: fire or smoke
  lasting: true
  bias: -2
  phrases:
  - a fire burning with large flames
  - a room on fire
  - a burning vehicle
  - thick smoke billowing from a fire
  - an explosion with a fireball
- name: panic
  bias: -2.5
  scatter: 8
  phrases:
  - a panicked crowd running in all directions
  - people fleeing in terror
  - a stampede of running people
  - people sprinting away from danger
normal:
- people walking
- pedestrians strolling along a pavement
- a crowd of people walking around calmly
- people milling about in a hall
- people wandering across a lawn
- people standing and chatting
- people waiting in a queue
- friends greeting each other
- a person standing
- a person walking across a room
- a person opening a door
- a person carrying a box
- a person sitting on a chair
- a person sitting on a sofa
- a person resting in bed
- a person bending down to pick something up
- a person crouching to tie a shoe
- a person sweeping the floor
- a person looking at a phone
- people working at desks in an office
- people eating at tables in a restaurant
- people at a bar
- shoppers browsing in a store
- a customer paying at a counter
- workers in a warehouse
- a delivery driver at a front door
- passengers on a station platform
- people riding in an elevator
- a room with nobody in it
- furniture in a living room
- an empty corridor
- a lobby
- an empty room
- a table in an empty room
- an empty bedroom
- an empty kitchen
- an empty office
- an empty hall
- an empty shop
- an empty warehouse
- an empty staircase
- a bare floor
- a bare wooden floor
- a tiled floor
- a carpeted floor
- a blank wall
- a closed door
- an empty yard
- an empty pavement
- bare tarmac
- a deserted street
- a street at night
- a dark room
- a grainy black and white night vision view
- a garden with trees
- a dog or a cat
- rain or fog outdoors
- street lights and headlights
- cars driving along a road
- traffic flowing through a junction
- cars stopped at a red light
- people riding motorcycles and scooters in traffic
- a cyclist riding down a street
- a bus or a truck driving past
- pedestrians crossing the road
- an empty road
- cars parked in a car park
- a parked van
- a person getting into a car
