"""The base of every group of numbers in a model file, and the values that format 1 implied."""
# ruff: noqa: C408

from typing import Any

from pydantic import BaseModel, ConfigDict


class Params(BaseModel):
    """A stored model never falls back on a default: format 2 is refused if it lacks a field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


# Format 1 models and features were made with these, and do not hold them. Never edit a value:
# to change what new models get, override it in CAMERA_FEATURES or NEW_MODEL_PARAMS.
# fmt: off
FORMAT_1: dict[str, Any] = {
    "video": dict(
        motion_gap_seconds=0.2, max_held_segments=20, mask_grey=114, mask_margin=1, grid=112,
        min_area=0.002, flow_stride=5, flow_iterations=8, min_speed=0.015, min_mover_pixels=10,
        mover_gap=5, drop_percentile=85, change_share=0.2, change_bounds=(4, 10), heat_kept=0.6,
        roi_share=0.15, look_black=20, look_colour_scale=32),
    "encoder": dict(
        cells_per_patch=4, change_threshold=0.27, least_contrast=10, light_share=0.5, refresh=12,
        context_drift=0.045, settle_changes=98, settle_segments=3, resting_patches=3, roi_blocks=4),
    "scoring": dict(
        prompts=dict(
            templates=("security camera footage of {}", "a cctv still showing {}", "a photo of {}"),
            logit_scale=100, normal_discount=3, normal_lead=(-1.5, 0), discount_floor=-3,
            fillers=("a", "an", "the", "any", "some"),
            synonyms={"vehicle": "car"} | dict.fromkeys((
                "people", "someone", "somebody", "anyone", "anybody", "human", "man", "men",
                "woman", "women", "intruder", "trespasser"), "person")),
        baseline=dict(
            max_views=16, memory_segments=600, other_light=0.25, other_colour=0.25, look_rate=0.05,
            use_kept=1 - 1 / 200_000),
        motion_cues=dict(
            still=(-1, -2, 0, 0, 0), kept=(0.6, 0, 0.5, 0.92, 0.85), highest=(1.5, 1, 1.5, 1.2, 2),
            jolt_noise=0.02, walking_jolt=0.06, area_noise=0.003, person_area=0.03,
            falling_speed=0.2, crowd_movers=3, camera_moves=0.06, steady_spread=0.2,
            pace_doubt_segments=2, pace_step=0.5, scatter_segments=2, clear_drop=0.5,
            relearn_within=0, relearn_after=6, relearn_gap=0.3),
        calibration=dict(
            typical_logit=-1.5, pull=0.8, half_trust_segments=12, largest_step=1.5,
            match_logit=-0.5, match_rise=1.5, alarming=-1, brief_segments=20, logits_kept=0.3,
            calm=-4, settling_segments=3, cue_scale=0.25, phrase_weight=1,
            event_half_trust_segments=12, pulls_lasting=True, pooled=True),
        suppressions=dict(
            limit=128, per_scene=6, closeness=(0.92, 0.96), margin=0.5, unexplained_segments=240,
            patience_segments=1200),
        hysteresis=dict(
            release_logits=1.5, hold_seconds=4, settled_seconds=20, look_back_seconds=60,
            onset_seconds=5, new_event_logits=2),
        second_look=None),
}
# fmt: on
