"""The sizes of CLIP ViT-B/16."""

from prodisc.features import CLIP_WIDTH, PATCH_GRID, PICTURE_SIZE

GRID = PATCH_GRID
PATCH = PICTURE_SIZE // GRID
PATCHES = GRID * GRID
WIDTH = 768
HEADS = 12
HEAD_WIDTH = WIDTH // HEADS
BLOCKS = 12
EMBEDDING = CLIP_WIDTH
# Beside its patches, a picture has two tokens that sum it up: the focus token and the class token.
SUMMARIES = 2
SLOTS = SUMMARIES + PATCHES
# oneDNN compiles and keeps a kernel for each number of tokens, so they come in multiples of this.
TOKEN_STEP = 8
