"""The Thinc layers."""
