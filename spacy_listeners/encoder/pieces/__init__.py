"""From tokens to piece ids to windows, with numpy and `tokenizers` only."""
