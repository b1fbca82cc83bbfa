from .finding import find_doc_bins as find_corpora  # noqa: F401
