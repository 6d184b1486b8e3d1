"""The FlashInfer and SGLang builders, and the SGLang overlay, on the projects' own code."""
