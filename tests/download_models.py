"""Usage: python -m tests.download_models, which fetches what the slow tests load. They run without a network."""

from huggingface_hub import snapshot_download

MODELS = [
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "google-t5/t5-small",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-70m",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-cased-distilled-squad",
    "openai/whisper-tiny",
]
FILES = ["*.json", "*.txt", "*.model", "model.safetensors"]

if __name__ == "__main__":
    for model in MODELS:
        snapshot_download(model, allow_patterns=FILES, ignore_patterns=["onnx/*", "openvino/*", "coreml/*"])
