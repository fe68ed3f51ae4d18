"""CLIP ViT-B/16 for fixed cameras: only the patches that changed are encoded again."""

from prodisc.encoder.extractor import NUMERICS_VERSION, Encoder, Job, KVCache
from prodisc.encoder.text import embed_texts

__all__ = ["NUMERICS_VERSION", "Encoder", "Job", "KVCache", "embed_texts"]
