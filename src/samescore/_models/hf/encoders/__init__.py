"""Models that read their whole input at once: taggers, span readers, embedders, Whisper and detectors."""
