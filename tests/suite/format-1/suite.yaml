models:
  own: {path: "own.py:repeat"}
  bert: {path: bert}
  served: {path: echo, url: "http://127.0.0.1:8765/v1", key_variable: FIXTURE_KEY, retries: 0}
datasets:
  replies:
    task: generation
    data: data.csv
    prompt: "say {text}"
    target: reply
    few_shot: 1
    temperature: 0.5
    metrics: [wer, "own.py:Length"]
    batch_size: 2
    models: [own, served]
  labels: {task: classification, data: data.csv, input: text, target: label, metrics: [accuracy, log_loss], batch_size: 2, models: bert}
groups:
  all: [replies]
