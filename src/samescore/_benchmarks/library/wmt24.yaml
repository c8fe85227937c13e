version: 1
summary: Translation of news, social media, speech and literature
source: >-
  Kocmi et al. 2024, "Findings of the WMT24 General Machine Translation Shared Task". It is not on the hub. From
  the repository wmt-conference/wmt24-news-systems, save txt/sources/PAIR.txt, txt/references/PAIR.refA.txt and
  txt/documents/PAIR.docs as source.txt, refA.txt and documents.tsv in DIR/wmt24/PAIR, and pass --data-dir DIR.
protocol: >-
  Each segment is translated alone, and compared with reference A as sacreBLEU does. The canary line is left out.
  Scores are also given by domain, and intervals resample whole documents. For COMET, pass --metrics comet.
dataset:
  task: generation
  data:
    source: wmt24/{part}/source.txt
    reference: wmt24/{part}/refA.txt
    domain: wmt24/{part}/documents.tsv:1
    document: wmt24/{part}/documents.tsv:2
  header: false
  process: samescore._benchmarks.rows:wmt
  input: source
  target: reference
  max_new_tokens: 512
  stop: ["\n"]
  metrics: [bleu, chrf, ter]
  by: [domain]
  cluster: document
parts:
  cs-uk:
    prompt: "Translate into Ukrainian. Give only the translation.\nCzech: {source}\nUkrainian:"
  en-cs:
    prompt: "Translate into Czech. Give only the translation.\nEnglish: {source}\nCzech:"
  en-de:
    prompt: "Translate into German. Give only the translation.\nEnglish: {source}\nGerman:"
  en-es:
    prompt: "Translate into Spanish. Give only the translation.\nEnglish: {source}\nSpanish:"
  en-hi:
    prompt: "Translate into Hindi. Give only the translation.\nEnglish: {source}\nHindi:"
  en-is:
    prompt: "Translate into Icelandic. Give only the translation.\nEnglish: {source}\nIcelandic:"
  en-ja:
    prompt: "Translate into Japanese. Give only the translation.\nEnglish: {source}\nJapanese:"
    metrics: [bleu(tokenizer=ja-mecab), chrf, "ter(normalized=True, asian_support=True)"]
  en-ru:
    prompt: "Translate into Russian. Give only the translation.\nEnglish: {source}\nRussian:"
  en-uk:
    prompt: "Translate into Ukrainian. Give only the translation.\nEnglish: {source}\nUkrainian:"
  en-zh:
    prompt: "Translate into Chinese. Give only the translation.\nEnglish: {source}\nChinese:"
    metrics: [bleu(tokenizer=zh), chrf, "ter(normalized=True, asian_support=True)"]
  ja-zh:
    prompt: "Translate into Chinese. Give only the translation.\nJapanese: {source}\nChinese:"
    metrics: [bleu(tokenizer=zh), chrf, "ter(normalized=True, asian_support=True)"]
