"""OpenAI's CLIP ViT-B/16: its sizes, its checked weights, and the precision to run it at."""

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

WEIGHTS_VARIABLE = "PRODISC_CLIP_WEIGHTS"
REPOSITORY = "timm/vit_base_patch16_clip_224.openai"
FILE_NAME = "open_clip_model.safetensors"
ADVICE = (
    f"Fetch {FILE_NAME} from https://huggingface.co/{REPOSITORY} "
    f"and set {WEIGHTS_VARIABLE} to its path."
)
# Other ViT-B/16 checkpoints have the same names and shapes, so only values tell them apart.
KNOWN_NORMS = {"visual.proj": 8.01826, "text_projection": 6.59093}
NORM_TOLERANCE = 1e-4


class Weights:
    """A checked weights file, read one tensor at a time so that it is never in memory whole."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = Path(path or os.environ.get(WEIGHTS_VARIABLE) or _from_hub())
        for name, norm in KNOWN_NORMS.items():
            if not math.isclose(self[name].double().norm(), norm, rel_tol=NORM_TOLERANCE):
                raise InputError(f"{self.path}: not OpenAI's CLIP ViT-B/16 weights. {ADVICE}")

    def __getitem__(self, name: str) -> torch.Tensor:
        try:
            with safe_open(self.path, framework="pt") as file:
                tensor: torch.Tensor = file.get_tensor(name)
                return tensor.to(torch.float32, copy=True)
        except (OSError, SafetensorError) as error:
            raise InputError(f"{self.path}: cannot read CLIP weights: {error}. {ADVICE}") from error


def _from_hub() -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, FILE_NAME)
    if isinstance(cached, str):
        return cached
    try:
        return hf_hub_download(REPOSITORY, FILE_NAME)
    except Exception as error:  # The hub's errors, and its HTTP library's, share no base class.
        raise InputError(f"cannot download the CLIP weights: {error}\n{ADVICE}") from error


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
        name = "cuda" if torch.cuda.is_available() else "cpu"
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
