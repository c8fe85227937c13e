format: 1
models:
  own:
    path: /srv/fixture/own.py:repeat
    gpus: 1
  bert:
    path: /srv/fixture/bert
    gpus: 1
    dtype: float32
    trust_remote_code: false
  served:
    path: echo
    url: http://127.0.0.1:8765/v1
    gpus: 0
    key_variable: FIXTURE_KEY
    concurrency: 8
    timeout: 120.0
    retries: 0
datasets:
  replies:
    task: generation
    data: /srv/fixture/data.csv
    prompt: say {text}
    target:
    - reply
    few_shot:
      count: 1
    seed: 0
    answer_separator: ' '
    shot_separator: "\n\n"
    max_new_tokens: 256
    temperature: 0.5
    top_p: 1.0
    metrics:
    - wer
    - /srv/fixture/own.py:Length
    batch_size: 2
    models:
    - own
    - served
    ragged: false
  labels:
    task: classification
    data: /srv/fixture/data.csv
    input:
    - text
    target:
    - label
    metrics:
    - accuracy
    - log_loss
    batch_size: 2
    models:
    - bert
    ragged: false
groups:
  all:
  - replies
