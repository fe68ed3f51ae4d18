"""A model: one safetensors file with the head, and every number that its scores depend on."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from prodisc.checksums import is_intact, seal_tensors
from prodisc.detector.baseline import BaselineParams
from prodisc.detector.calibration import CalibrationParams
from prodisc.detector.head import Head, HeadShape
from prodisc.detector.hysteresis import HysteresisParams
from prodisc.detector.motion_cues import MotionCueParams
from prodisc.detector.phrases import PHRASE_PARAMS, PhraseParams
from prodisc.detector.prompts import Descriptions, PromptParams, Prompts
from prodisc.detector.second_look import SecondLookParams
from prodisc.detector.suppressions import CarryOverParams, SuppressionParams
from prodisc.errors import InputError
from prodisc.features import CLIP_WIDTH, SECOND_LOOK_SHAPE, FeatureSpec
from prodisc.files import replacing
from prodisc.params import FORMAT_1, Params
from prodisc.settings import Threshold
from prodisc.video.crops import CROP_VERSION

FORMAT_VERSION = 2
STARTER_PATH = Path(__file__).parents[1] / "starter.safetensors"
# One key, because safetensors writes several in no fixed order and a seed must give one file.
_METADATA_KEY = "prodisc"
_PROMPTS_TENSOR, _SECOND_LOOK_TENSOR = "prompts", "second_look_prompts"
# Format 1 has none of these.
_NEWER_EVENT_FIELDS = {"needs_both", "offset", "gate", "second_look_bias", "head_share"}


class ScoringParams(Params):
    """Every number between features and alerts, other than the head's and the events' own."""

    prompts: PromptParams
    baseline: BaselineParams
    motion_cues: MotionCueParams
    calibration: CalibrationParams
    suppressions: SuppressionParams
    hysteresis: HysteresisParams
    second_look: SecondLookParams | None
    phrases: PhraseParams | None = None  # as in format 1, which matches the whole picture
    carry_over: CarryOverParams | None = None


_FORMAT_1_PARAMS = ScoringParams(**FORMAT_1["scoring"])
_NEW_VALUES: dict[str, dict[str, Any]] = {
    # Words such as "security camera footage" make ordinary scenes look like crime.
    "prompts": {"templates": ("a photo of {}",)},
    "motion_cues": {
        "scatter_segments": 3,
        "relearn_within": 40,
        # The extent only says whether anything has lately moved, whatever its size.
        "person_area": 0.005,
        "still": (-1, -1, 0, 0, 0),
        "kept": (0.6, 0.95, 0.5, 0.92, 0.85),
        "highest": (1.5, 0, 1.5, 1.2, 2),
    },
    "calibration": {
        "logits_kept": 0,
        "event_half_trust_segments": 240,
        "pulls_lasting": False,
        "pooled": False,
    },
    "second_look": {
        "crop_version": CROP_VERSION,
        "weight": 0,  # tools/starter.py fits it
        "rise_share": 0.4,
        "rise_bounds": (0.1, 2),
        "rise_fade": 0.025,
        "fresh_segments": 4,
        "stale_segments": 120,
    },
}
# A model trained from another takes that one's instead.
NEW_MODEL_PARAMS = ScoringParams(
    **{name: (old or {}) | _NEW_VALUES.get(name, {}) for name, old in FORMAT_1["scoring"].items()},
    phrases=PHRASE_PARAMS,
    carry_over=CarryOverParams(closeness=(0.75, 0.85), margin=0.5, limit=1),
)


class _Metadata(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format_version: int = Field(ge=1)
    spec: FeatureSpec = Field(alias="rows")
    head: HeadShape
    threshold: Threshold = Field(alias="level")
    descriptions: Descriptions | None
    training: dict[str, Any]
    scoring: ScoringParams


@dataclass(frozen=True)
class Model:
    head: Head
    spec: FeatureSpec
    threshold: float  # for cameras that set none
    prompts: Prompts | None = None  # with none, features reach the head uncalibrated
    training: dict[str, Any] = field(default_factory=dict)  # how it was made and how it measured
    params: ScoringParams = NEW_MODEL_PARAMS
    format_version: int = FORMAT_VERSION  # of the file that it came from

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self._serialised()).hexdigest()[:16]

    def save(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_bytes(self._serialised())

    @classmethod
    def load(cls, path: Path | None = None) -> "Model":
        """The model in this file, or the starter model."""
        path = path or STARTER_PATH
        try:
            path.open("rb").close()  # Or safetensors reports a forbidden file as a missing one.
            with safetensors.safe_open(path, "pt") as file:
                metadata = _read_metadata(path, file.metadata() or {})
                tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            if not is_intact(path.read_bytes(), required=metadata.format_version > 1):
                raise InputError(f"{path}: the model is damaged: its checksum is wrong or missing")
            return cls._assemble(path, metadata, tensors)
        except FileNotFoundError:
            raise InputError(f"{path}: no such model file") from None
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror or error}") from None
        except safetensors.SafetensorError as error:
            raise InputError(f"{path}: not a model file, or cut short ({error})") from None

    @classmethod
    def _assemble(
        cls, path: Path, metadata: _Metadata, tensors: dict[str, torch.Tensor]
    ) -> "Model":
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise InputError(f"{path}: the model is damaged: some weights are not numbers")
        with torch.device("meta"):  # Allocate nothing on the word of the metadata alone.
            head = Head(metadata.head)
        try:
            prompts = None
            if metadata.descriptions:
                shape = (len(metadata.descriptions.phrases), CLIP_WIDTH)
                embeddings = tensors.pop(_PROMPTS_TENSOR).float().view(shape)
                if not embeddings.any(dim=1).all():  # Format 1 has no checksum to show this.
                    raise InputError(f"{path}: the model is damaged: a part of it is blank")
                second = None
                if metadata.scoring.second_look:
                    shape = (shape[0], SECOND_LOOK_SHAPE[1])
                    second = tensors.pop(_SECOND_LOOK_TENSOR).float().view(shape).numpy()
                prompts = Prompts(metadata.descriptions, embeddings.numpy(), second)
            weights = {name: each.to(torch.float32, copy=True) for name, each in tensors.items()}
            head.load_state_dict(weights, assign=True)
        except (KeyError, RuntimeError):
            raise InputError(f"{path}: the model's weights do not fit its metadata") from None
        rest = (metadata.training, metadata.scoring, metadata.format_version)
        return cls(head.eval(), metadata.spec, metadata.threshold, prompts, *rest)

    def _serialised(self) -> bytes:
        tensors = {name: value.contiguous() for name, value in self.head.state_dict().items()}
        if self.prompts:
            tensors[_PROMPTS_TENSOR] = torch.from_numpy(self.prompts.embeddings).half()
            if self.params.second_look and self.prompts.second_look is not None:
                tensors[_SECOND_LOOK_TENSOR] = torch.tensor(self.prompts.second_look).half()
        # An unchanged format 1 model keeps its bytes, and so the fingerprint in stored baselines.
        implied = self.params == _FORMAT_1_PARAMS and self.spec.implied == {"video", "encoder"}
        events = self.prompts.descriptions.events if self.prompts else ()
        is_newer = any(_NEWER_EVENT_FIELDS & event.model_fields_set for event in events)
        is_format_1 = self.format_version == 1 and implied and not is_newer
        metadata = _Metadata(
            format_version=1 if is_format_1 else FORMAT_VERSION,
            rows=self.spec,
            head=self.head.shape,
            level=self.threshold,
            descriptions=self.prompts.descriptions if self.prompts else None,
            training=self.training,
            scoring=self.params,
        )
        newer = {"crowd": True, "events": {"__all__": _NEWER_EVENT_FIELDS}}
        left_out: Any = {"scoring": True, "spec": self.spec.implied, "descriptions": newer}
        text = metadata.model_dump_json(by_alias=True, exclude=left_out if is_format_1 else None)
        data = safetensors.torch.save(tensors, {_METADATA_KEY: text})
        return data if is_format_1 else seal_tensors(data)


def _read_metadata(path: Path, header: dict[str, str]) -> _Metadata:
    try:
        fields = json.loads(header[_METADATA_KEY])
        if fields["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: made by a newer ProDisc Monitor; upgrade to use it")
        if fields["format_version"] == 1:
            fields["scoring"] = FORMAT_1["scoring"]
        metadata = _Metadata.model_validate(fields)
    except (KeyError, TypeError, json.JSONDecodeError, ValidationError):
        raise InputError(f"{path}: a safetensors file, but not a ProDisc model") from None
    is_whole = metadata.model_dump(exclude_unset=True) == metadata.model_dump()
    if metadata.format_version > 1 and not is_whole:
        raise InputError(f"{path}: the model is damaged: some of its numbers are missing")
    second_look = metadata.scoring.second_look
    if not metadata.spec.is_supported or (second_look and second_look.crop_version != CROP_VERSION):
        raise InputError(f"{path}: needs features that this version cannot make: {metadata.spec}")
    return metadata
