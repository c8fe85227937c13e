"""Real architectures with few, random weights, and a tokenizer whose tokens are bytes."""

from samescore._models.backends import open_model
from samescore._models.requests import ModelInput, Request
from samescore._models.spec import ModelSpec

LIMIT = 64
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}|{% endfor %}a:"
_LAYERS = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
_MORE = {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16, "max_position_embeddings": LIMIT}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_SIZES = {
    "t5": {
        "d_model": 32,
        "d_kv": 16,
        "d_ff": 32,
        "num_layers": 2,
        "num_heads": 2,
        "decoder_start_token_id": 0,
    },
    "bart": {
        **{
            f"{side}_{name}": 2
            for side in ("encoder", "decoder")
            for name in ("layers", "attention_heads", "ffn_dim")
        },
        "d_model": 32,
        "max_position_embeddings": LIMIT,
        "init_std": 0.3,
    },
    "gpt2": _LAYERS | {"max_position_embeddings": LIMIT},
    "bloom": _LAYERS,
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2},
    "rwkv": {"hidden_size": 32, "num_hidden_layers": 2, "context_length": LIMIT},
    "xlstm": {"hidden_size": 128, "num_hidden_layers": 2, "num_heads": 2, "chunk_size": 8},
    "mpt": {"d_model": 32, "n_layers": 2, "n_heads": 2, "max_seq_len": LIMIT},
    "falcon": _LAYERS,
}


def build(
    folder,
    kind,
    auto="AutoModelForCausalLM",
    template=None,
    adds_start=False,
    special=(),
    outer=None,
    **settings,
):
    """Saves a model, and returns it with its tokenizer. `outer` is the kind and vision settings of one around it."""
    import tokenizers
    import torch
    import transformers

    names = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({name: place for place, name in enumerate(names)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    if adds_start:
        inner.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", bos_token="<s>", eos_token="</s>", model_max_length=LIMIT
    )
    tokenizer.add_tokens([tokenizers.AddedToken(each, special=True) for each in special], special_tokens=True)
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    sizes = {"vocab_size": len(names) + 8, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    sizes |= {"initializer_range": 0.3} | _SIZES.get(kind, _LAYERS | _MORE) | settings
    if outer:
        sizes = {"text_config": sizes | {"model_type": kind}, "vision_config": _VISION | outer[1]}
        kind = outer[0]
    torch.manual_seed(0)
    module = getattr(transformers, auto).from_config(transformers.AutoConfig.for_model(kind, **sizes)).eval()
    module.save_pretrained(folder)
    return module, transformers.AutoTokenizer.from_pretrained(folder)


def scripted(folder, scripts, **options):
    """Saves a GPT-2 that continues a prompt as long as `prompt` with `text`, for each of `scripts`, and then ends.

    Its layers add nothing, and each position's embedding is the head's row for the token that is to follow.
    """
    import torch

    module, tokenizer = build(folder, "gpt2", hidden_size=LIMIT, tie_word_embeddings=False, **options)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.zero_()
        module.transformer.ln_f.weight.fill_(1)
        module.transformer.wpe.weight.copy_(torch.eye(LIMIT))
        for prompt, text in scripts.items():
            tokens = [*ids(tokenizer, text), tokenizer.eos_token_id]
            for position, token in enumerate(tokens, len(ids(tokenizer, prompt)) - 1):
                module.lm_head.weight[token, position] = 1
    module.save_pretrained(folder)


def ids(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def writing(*prompts, **settings):
    settings = {"max_new_tokens": 12} | settings
    return ModelInput(task=Request.GENERATION, size=len(prompts), prompts=list(prompts), **settings)


def opened(folder, **options):
    return open_model(ModelSpec(path=str(folder), **options), "cpu")


def plain_scores(module, context, target):
    """The log-probability of each token of the target, from one unpadded pass with all its logits."""
    import torch

    with torch.no_grad():
        if module.config.is_encoder_decoder:
            logits = module(input_ids=torch.tensor([context]), labels=torch.tensor([target])).logits
        else:
            logits = module(input_ids=torch.tensor([(context + target)[:-1]]), use_cache=False).logits
    return logits[0, -len(target) :].double().log_softmax(1)[range(len(target)), target].tolist()


def plain_text(module, tokenizer, prompt, new):
    """Greedy decoding of one prompt, without a cache or padding."""
    import torch

    written = []
    while len(written) < new:
        with torch.no_grad():
            if module.config.is_encoder_decoder:
                begun = torch.tensor([[module.config.decoder_start_token_id, *written]])
                logits = module(input_ids=torch.tensor([prompt]), decoder_input_ids=begun).logits
            else:
                logits = module(input_ids=torch.tensor([prompt + written]), use_cache=False).logits
        if (token := int(logits[0, -1].argmax())) == tokenizer.eos_token_id:
            break
        written.append(token)
    return tokenizer.decode(written, skip_special_tokens=True)
