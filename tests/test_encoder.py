import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from prodisc.encoder import Encoder, Job, embed_texts
from prodisc.encoder.backbone import VIT_B16, Weights, choose_precision
from prodisc.encoder.layers import PIXEL_MEAN, PIXEL_STD
from prodisc.encoder.tower import Tower
from prodisc.errors import InputError
from tests.test_patch_selector import PARAMS, scene, with_walker

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ROI = np.zeros((14, 14), bool)
ROI[6:10, 1:4] = True


@pytest.fixture(scope="module")
def fast():
    return Encoder("cpu")


@pytest.fixture(scope="module")
def exact():
    return Encoder("cpu", exact=True)


@pytest.fixture(scope="module")
def clip():
    import open_clip

    return open_clip.create_model("ViT-B-16-quickgelu", str(Weights().path)).eval()


def afresh(encoder, picture, roi=None):
    return encoder.encode([Job(encoder.new_memory(), picture, roi)])[0]


def play(encoder, pictures, roi=ROI):
    kv_cache = encoder.new_memory()
    return encoder.encode([Job(kv_cache, picture, roi) for picture in pictures])


def cosine(one, other):
    return (one * other).sum(axis=-1)


def as_clip_reads(picture):
    pixels = (torch.from_numpy(picture) / 255 - torch.tensor(PIXEL_MEAN)) / torch.tensor(PIXEL_STD)
    return pixels.permute(2, 0, 1)[None]


@torch.no_grad()
def test_exact_embeddings_are_open_clips(exact, clip):
    assert clip.visual.preprocess_cfg["mean"] == PIXEL_MEAN
    assert clip.visual.preprocess_cfg["std"] == PIXEL_STD
    picture = with_walker(scene(), 1)
    expected = clip.encode_image(as_clip_reads(picture), normalize=True)[0]
    np.testing.assert_allclose(play(exact, [scene(1), picture], None)[1], [expected] * 2, atol=1e-5)


@torch.no_grad()
def test_roi_is_a_class_token_that_sees_only_its_patches_in_the_last_blocks(exact, clip):
    picture, visual = with_walker(scene(), 1), clip.visual
    tokens = visual._embeds(as_clip_reads(picture))
    for block in visual.transformer.resblocks[: -PARAMS.roi_blocks]:
        tokens = block(tokens)
    tokens = torch.cat([tokens, tokens[:, :1]], dim=1)
    mask = torch.zeros(198, 198)
    mask[:-1, -1] = mask[-1, 0] = -torch.inf
    mask[-1, 1:-1][~ROI.ravel()] = -torch.inf
    for block in visual.transformer.resblocks[-PARAMS.roi_blocks :]:
        tokens = block(tokens, attn_mask=mask)
    expected = torch.nn.functional.normalize(visual.ln_post(tokens[0, [0, -1]]) @ visual.proj)
    np.testing.assert_allclose(afresh(exact, picture, ROI), expected, atol=1e-5)


@torch.no_grad()
def test_text_embeddings_are_open_clips(clip):
    import open_clip

    texts = ["a fire", "two people fighting in a car park"]
    expected = clip.encode_text(open_clip.tokenize(texts), normalize=True)
    np.testing.assert_allclose(embed_texts(texts), expected, atol=1e-5)


def test_a_text_that_clip_would_cut_short_is_refused():
    with pytest.raises(InputError, match="too long"):
        embed_texts(["a person " * 40])


@pytest.mark.parametrize("picture", [scene(), scene(1) // 12, np.full((224, 224, 3), 255, "u1")])
def test_fast_arithmetic_stays_close_by_day_by_night_and_dazzled(fast, exact, picture):
    assert cosine(afresh(fast, picture, ROI), afresh(exact, picture, ROI)).min() > 0.99


@pytest.fixture(scope="module")
def cameras(fast):
    """Each camera's pictures and ROIs, and its embeddings when it is encoded alone."""
    steps = [
        [
            (with_walker(scene(seed), place), ROI if index % 3 else None)
            for index, place in enumerate(places)
        ]
        for seed, places in enumerate([(0, 1, 2, 5), (3, 3, 3, 4), (7, 6, 6, 6)])
    ]
    kv_caches = [fast.new_memory() for _ in steps]
    alone = [
        [fast.encode([Job(kv_cache, *step)])[0] for step in each]
        for kv_cache, each in zip(kv_caches, steps, strict=True)
    ]
    return steps, alone


@settings(max_examples=6)
@given(order=st.permutations([0, 1, 2] * 4), cuts=st.sets(st.integers(1, 11), max_size=4))
def test_batching_changes_nobodys_result(fast, cameras, order, cuts):
    steps, alone = cameras
    kv_caches = [fast.new_memory() for _ in steps]
    turns = [(camera, order[:index].count(camera)) for index, camera in enumerate(order)]
    for batch in np.split(np.array(turns), sorted(cuts)):
        together = fast.encode([Job(kv_caches[camera], *steps[camera][n]) for camera, n in batch])
        np.testing.assert_allclose(together, [alone[camera][n] for camera, n in batch], atol=1e-5)


def test_error_does_not_build_up_and_is_gone_once_the_scene_rests(fast):
    lap = [with_walker(scene(), place) for place in range(8)]
    embeddings = play(fast, lap * 5 + lap[-1:] * PARAMS.settle_segments)
    whole = afresh(fast, lap[-1], ROI)
    errors = 1 - cosine(embeddings[7:40:8, 0], whole[0])
    assert 0 < errors[-1] < 0.03
    assert errors[-1] < 1.5 * errors[:2].max()
    np.testing.assert_allclose(embeddings[-1], whole, atol=1e-5)


def test_an_unchanged_picture_needs_no_pass_until_its_roi_moves(fast, monkeypatch):
    kv_cache = fast.new_memory()
    first = fast.encode([Job(kv_cache, scene(), ROI)])
    with monkeypatch.context() as patch:
        patch.delattr(Tower, "run")
        np.testing.assert_array_equal(fast.encode([Job(kv_cache, scene(), ROI)]), first)
    moved = fast.encode([Job(kv_cache, scene(), ROI.T)])[0]
    assert cosine(moved, afresh(fast, scene(), ROI.T)).min() > 0.998
    assert cosine(moved[1], first[0, 1]) < 0.99


def test_a_failed_pass_is_an_error_and_not_a_hang(fast, monkeypatch):
    run = Tower.run

    def fail_first(tower, works, turn):
        if works[0].roi is None:
            raise MemoryError
        return run(tower, works, turn)

    monkeypatch.setattr(Tower, "run", fail_first)
    kv_cache = fast.new_memory()
    with pytest.raises(MemoryError):
        fast.encode([Job(kv_cache, scene()), Job(kv_cache, scene(1), ROI)])


def test_other_weights_are_refused(tmp_path, monkeypatch):
    other = tmp_path / "other.safetensors"
    save_file({"visual.proj": torch.ones(768, 512)}, other)
    with pytest.raises(InputError, match="not OpenAI's CLIP"):
        Encoder("cpu", other)
    monkeypatch.setenv(VIT_B16.variable, str(tmp_path / "absent"))
    with pytest.raises(InputError, match="absent: cannot read CLIP weights"):
        Encoder("cpu")


@pytest.mark.parametrize("device", [f"cuda:{torch.cuda.device_count()}", "tpu"])
def test_a_missing_device_is_an_error(device):
    with pytest.raises(InputError, match=f"device {device}"):
        Encoder(device)


def test_auto_passes_over_a_gpu_that_does_not_work_and_says_so(monkeypatch, caplog):
    def launch(*_, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", launch)
    assert choose_precision("auto", exact=False).device.type == "cpu"
    assert "using the processor" in caplog.text and "no kernel image" in caplog.text


@needs_gpu
def test_a_gpu_agrees_with_the_processor(fast, exact):
    walk = [with_walker(scene(), place) for place in range(4)]
    gpu = Encoder("cuda")
    assert gpu.precision == "float16"
    assert cosine(afresh(gpu, walk[0], ROI), afresh(exact, walk[0], ROI)).min() > 0.999
    assert cosine(play(gpu, walk), play(fast, walk)).min() > 0.99
