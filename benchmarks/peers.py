"""What we compare with: CLIP on every patch, through open_clip as it comes and through OpenVINO."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from platformdirs import user_cache_path

from prodisc.encoder.backbone import Weights, choose_precision
from prodisc.encoder.layers import PIXEL_MEAN, PIXEL_STD
from prodisc.features import PICTURE_SIZE, Floats, Pixels
from prodisc.video.reading import read_frames
from prodisc.video.segments import Segmenter

# OpenVINO and NNCF report their use through this module, and do without it when it is missing.
sys.modules["openvino_telemetry"] = None

SCRATCH = user_cache_path("prodisc-bench")
CALIBRATION_PICTURES = 32

Peer = Callable[[Sequence[Pixels]], Floats]


def names(device: str) -> list[str]:
    """The peers worth timing here. An emulated bfloat16 is many times slower than float32."""
    precision = choose_precision(device, exact=False)
    if precision.device.type == "cuda":
        return ["open_clip:float16"]
    floats = str(precision.floats).removeprefix("torch.")
    return [f"open_clip:{floats}", f"openvino:{floats}", "openvino:int8"]


def load(name: str, footage: Path, device: str = "cpu") -> Peer:
    library, precision = name.split(":")
    if library == "open_clip":
        return _open_clip(getattr(torch, precision), choose_precision(device, exact=True).device)
    return _openvino(precision, footage)


def read_segments(video: Path, count: int | None = None) -> list:
    return list(islice(Segmenter().cut_all(read_frames(video)), count))


def _visual() -> torch.nn.Module:
    import open_clip

    return open_clip.create_model("ViT-B-16-quickgelu", str(Weights().path)).visual.eval()


def _normalize(pictures: torch.Tensor) -> torch.Tensor:
    mean, deviation = (torch.tensor(x, device=pictures.device) for x in (PIXEL_MEAN, PIXEL_STD))
    return ((pictures / 255 - mean) / deviation).permute(0, 3, 1, 2).contiguous()


def _open_clip(dtype: torch.dtype, device: torch.device) -> Peer:
    visual = _visual().to(device, dtype)

    @torch.inference_mode()
    def embed(pictures: Sequence[Pixels]) -> Floats:
        batch = _normalize(torch.from_numpy(np.stack(pictures)).to(device))
        return visual(batch.to(dtype)).float().cpu().numpy()

    return embed


def _openvino(precision: str, footage: Path) -> Peer:
    """A stream of single pictures on each core, which beats one large batch on all of them."""
    import openvino

    settings = {"NUM_STREAMS": len(os.sched_getaffinity(0)), "PERFORMANCE_HINT": "THROUGHPUT"}
    # Left to itself, it picks bfloat16 even when held to AVX2, and then fails.
    has_bfloat16 = choose_precision("cpu", exact=False).floats == torch.bfloat16
    settings["INFERENCE_PRECISION_HINT"] = "bf16" if has_bfloat16 else "f32"
    model = openvino.compile_model(_converted(precision == "int8", footage), "CPU", settings)
    queue = openvino.AsyncInferQueue(model)
    queue.set_callback(lambda request, row: np.copyto(row, request.get_output_tensor().data[0]))

    def embed(pictures: Sequence[Pixels]) -> Floats:
        rows = np.empty((len(pictures), model.output().shape[-1]), np.float32)
        for picture, row in zip(pictures, rows, strict=True):
            queue.start_async(picture[None], row)
        queue.wait_all()
        return rows

    return embed


class _FromBytes(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.visual = _visual()

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return self.visual(_normalize(pictures.float()))


@cache
def _converted(integer: bool, footage: Path) -> Path:
    """The tower in OpenVINO's format. It is made once, and kept."""
    import openvino

    path = SCRATCH / f"openvino-{'int8' if integer else 'float'}.xml"
    if path.exists():
        return path
    if integer:
        import nncf

        videos = sorted((footage / "fights").glob("*.mp4"))
        videos = videos[:: len(videos) // CALIBRATION_PICTURES]
        pictures = nncf.Dataset([read_segments(video, 1)[0].picture[None] for video in videos])
        model = openvino.Core().read_model(_converted(False, footage))
        model = nncf.quantize(
            model, pictures, model_type=nncf.ModelType.TRANSFORMER, subset_size=len(videos)
        )
    else:
        torch.backends.mha.set_fastpath_enabled(False)  # OpenVINO cannot convert that operation.
        example = torch.zeros(1, PICTURE_SIZE, PICTURE_SIZE, 3, dtype=torch.uint8)
        model = openvino.convert_model(_FromBytes(), example_input=example, input=example.shape)
        torch.backends.mha.set_fastpath_enabled(True)
    SCRATCH.mkdir(parents=True, exist_ok=True)
    openvino.save_model(model, path, compress_to_fp16=False)
    return path
