"""The Thinc layers: the encoder, the listener, and the wrapper that joins them."""
