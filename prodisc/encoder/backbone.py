"""OpenAI's CLIP models: their checked weights, the precision to run at, and ViT-B/16's sizes."""

import logging
import math
import os
import platform
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from prodisc.errors import InputError
from prodisc.features import CLIP_WIDTH, PATCH_GRID, PICTURE_SIZE

GRID = PATCH_GRID
PATCH = PICTURE_SIZE // GRID
PATCHES = GRID * GRID
WIDTH = 768
HEADS = 12
HEAD_WIDTH = WIDTH // HEADS
BLOCKS = 12
EMBEDDING = CLIP_WIDTH
# Beside its patches, a picture has two tokens that sum it up: the ROI token and the class token.
SUMMARIES = 2
SLOTS = SUMMARIES + PATCHES
# oneDNN compiles and keeps a kernel for each number of tokens, so they come in multiples of this.
TOKEN_STEP = 8

FILE_NAME = "open_clip_model.safetensors"
NORM_TOLERANCE = 1e-4

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Backbone:
    name: str
    repository: str  # on Hugging Face
    variable: str  # names a local copy
    # Other checkpoints have the same names and shapes, so only values tell them apart.
    norms: tuple[float, float]  # of the visual and the text projection

    @property
    def advice(self) -> str:
        source = f"https://huggingface.co/{self.repository}"
        return f"Fetch {FILE_NAME} from {source} and set {self.variable} to its path."


VIT_B16 = Backbone(
    "ViT-B/16", "timm/vit_base_patch16_clip_224.openai", "PRODISC_CLIP_WEIGHTS", (8.01826, 6.59093)
)
VIT_L14 = Backbone(
    "ViT-L/14",
    "timm/vit_large_patch14_clip_224.openai",
    "PRODISC_SECOND_LOOK_WEIGHTS",
    (12.94318, 11.26522),
)


class Weights:
    """A checked weights file, read one tensor at a time so that it is never in memory whole."""

    def __init__(self, path: Path | None = None, backbone: Backbone = VIT_B16) -> None:
        self.backbone = backbone
        self.path = Path(path or os.environ.get(backbone.variable) or _from_hub(backbone))
        for name, norm in zip(("visual.proj", "text_projection"), backbone.norms, strict=True):
            if not math.isclose(self[name].double().norm(), norm, rel_tol=NORM_TOLERANCE):
                fault = f"not OpenAI's CLIP {backbone.name} weights"
                raise InputError(f"{self.path}: {fault}. {backbone.advice}")

    def __getitem__(self, name: str) -> torch.Tensor:
        try:
            with safe_open(self.path, framework="pt") as file:
                tensor: torch.Tensor = file.get_tensor(name)
                return tensor.to(torch.float32, copy=True)
        except (OSError, SafetensorError) as error:
            fault = f"cannot read CLIP weights: {error}"
            raise InputError(f"{self.path}: {fault}. {self.backbone.advice}") from error


def _from_hub(backbone: Backbone) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(backbone.repository, FILE_NAME)
    if isinstance(cached, str):
        return cached
    try:
        return hf_hub_download(backbone.repository, FILE_NAME)
    except Exception as error:  # The hub's errors, and its HTTP library's, share no base class.
        raise InputError(f"cannot download the CLIP weights: {error}\n{backbone.advice}") from error


@dataclass(frozen=True)
class Precision:
    device: torch.device
    floats: torch.dtype  # of attention and its cache, and of the layers unless they are integer
    integer: bool = False

    def __str__(self) -> str:
        return "int8" if self.integer else str(self.floats).removeprefix("torch.")


def choose_precision(name: str, exact: bool) -> Precision:
    """For `auto`, `cpu`, `cuda` or `cuda:N`. A GPU that was asked for must work."""
    device = _find(name)
    if exact:
        return Precision(device, torch.float32)
    if device.type == "cuda":
        return Precision(device, torch.float16)
    if platform.machine().lower() not in ("x86_64", "amd64") or not _has_onednn():
        return Precision(device, torch.float32)
    return Precision(device, torch.bfloat16 if _has_bfloat16() else torch.float32, integer=True)


def _find(name: str) -> torch.device:
    if name == "auto":
        try:
            return _find("cuda" if torch.cuda.is_available() else "cpu")
        except InputError as error:  # Such as a GPU that is too old for this build of torch.
            _log.warning("using the processor, because of %s", error)
            return _find("cpu")
    if name == "cpu":
        return torch.device(name)
    if name.partition(":")[0] != "cuda":
        raise InputError(f"device {name}: must be auto, cpu, cuda or cuda:N")
    try:
        return torch.ones(1, device=name).add_(1).device
    except (AssertionError, RuntimeError) as error:  # A build without CUDA asserts.
        cause = str(error).partition("\n")[0]
        raise InputError(f"device {name}: no working GPU: {cause}") from error


def _has_onednn() -> bool:
    return hasattr(torch.ops.onednn, "qlinear_pointwise")


def _has_bfloat16() -> bool:
    # oneDNN also claims bfloat16 where it only emulates it, but it alone knows of a cap on its ISA.
    native = torch.cpu._is_avx512_bf16_supported()
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())
