"""The study files that ship with jaxqr, importable as ``jaxqr.experiments``."""
