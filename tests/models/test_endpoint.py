"""Against a server of our own, which fails in every way that it is told to."""

import contextlib
import email.utils
import itertools
import logging
import re
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from samescore._errors import InputError, RowError, SameScoreError
from samescore._models.backends import open_model
from samescore._models.endpoint import client, pool
from samescore._models.requests import ModelInput
from samescore._models.spec import ModelSpec
from tests.models.server import Reply, serving

KEY = "sk-made/up-for-this-test"


@pytest.fixture(autouse=True)
def _environment(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(client, "FIRST_PAUSE_SECONDS", 0.001)


@contextlib.contextmanager
def endpoint(answer, query="", answers=None, **options):
    with serving(answer) as (address, requests):
        spec = ModelSpec(path="served", url=f"{address}/v1/{query}", **options)
        yield open_model(spec, "cpu", answers=answers), requests


def said(text, reason="stop", **more):
    return Reply({"choices": [{"message": {"content": text, **more}, "finish_reason": reason}]})


def prompt_of(request):
    return request.body["messages"][-1]["content"]


def asking(*prompts, **settings):
    return ModelInput(task="generation", size=len(prompts), prompts=list(prompts), **settings)


def in_turn(*replies):
    return lambda _, replies=iter(replies): next(replies)  # noqa: B008


def test_a_chat_request_holds_the_turns_the_settings_and_the_key():
    model_input = asking(
        "2+2", system="Add.", shots=[[["1+1", "2"]]], temperature=0.5, top_p=0.9, seeds=[7], max_new_tokens=9
    )
    with endpoint(lambda _: said("4")) as (model, requests):
        assert model(model_input).prediction == ["4"]
    (request,) = requests
    turns = [("system", "Add."), ("user", "1+1"), ("assistant", "2"), ("user", "2+2")]
    assert (request.path, request.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert request.body == {
        "model": "served",
        "messages": [{"role": role, "content": content} for role, content in turns],
        "temperature": 0.5,
        "top_p": 0.9,
        "seed": 7,
        "max_tokens": 9,
    }


def test_without_chat_the_examples_are_joined_into_one_prompt():
    reply = Reply({"choices": [{"text": " 4", "finish_reason": "stop"}]})
    with endpoint(lambda _: reply, chat=False) as (model, requests):
        assert model(asking("2+2=", shots=[[["1+1=", "2"]]])).prediction == [" 4"]
    assert (requests[0].path, requests[0].body["prompt"]) == ("/v1/completions", "1+1= 2\n\n2+2=")


def test_stop_strings_hold_even_if_the_server_passes_them_over():
    with endpoint(lambda request: said(prompt_of(request), "length")) as (model, requests):
        answers = model(asking("one5two", "three", stop=list("12345"), max_new_tokens=3))
    assert (answers.prediction, requests[0].body["stop"]) == (["one", "three"], list("1234"))
    assert answers.remarks == {"reached max_new_tokens (3) before their answer ended": [False, True]}


def test_as_many_requests_are_in_flight_as_allowed_and_the_answers_keep_their_order():
    barrier, flying, counts = threading.Barrier(3, timeout=30), set(), []

    def answer(request):
        flying.add(prompt := prompt_of(request))
        barrier.wait()
        counts.append(len(flying))
        flying.remove(prompt)
        return said(prompt.upper())

    with endpoint(answer, concurrency=3) as (model, _):
        assert model(asking(*"abcdefghi")).prediction == list("ABCDEFGHI")
    assert max(counts) == 3


def test_passing_failures_are_tried_again():
    broken_off = Reply(b'{"choi', headers={"Content-Length": 99})
    replies = in_turn(Reply(status=503), None, broken_off, Reply(status=429), said("at last"))
    with endpoint(replies, retries=4) as (model, _):
        assert model(asking("a")).prediction == ["at last"]


def test_retries_are_bounded_and_a_failure_stops_the_other_requests():
    failing = endpoint(lambda _: Reply({"error": {"message": "Overloaded."}}, 500), retries=2, concurrency=1)
    with failing as (model, requests), pytest.raises(SameScoreError, match=r"500 \(Overloaded\). .* 3 times"):
        model(asking(*"abc"))
    assert list(map(prompt_of, requests)) == ["a"] * 3


@pytest.mark.parametrize("as_date", [False, True])
def test_no_retry_comes_before_the_time_that_the_server_names(as_date):
    due = []

    def answer(_):
        if due:
            return said(str(time.time() >= due[0]))
        due.append(int(time.time()) + 1 if as_date else time.time() + 0.2)
        return Reply(
            b"", 429, {"Retry-After": email.utils.formatdate(due[0], usegmt=True) if as_date else 0.2}
        )

    with endpoint(answer) as (model, _):
        assert model(asking("a")).prediction == ["True"]


def test_a_wait_of_hours_is_left_to_the_user():
    waiting = endpoint(lambda _: Reply(b"", 429, {"Retry-After": 7200}))
    with waiting as (model, _), pytest.raises(SameScoreError, match="asks to wait 7,200 s"):
        model(asking("a"))


@pytest.mark.parametrize("trickles", [False, True])
def test_a_server_that_never_finishes_times_out(trickles):
    over = threading.Event()

    def answer(_):
        if trickles:
            return Reply(b" " for _ in itertools.takewhile(lambda _: not over.wait(0.01), itertools.count()))
        over.wait()
        return None

    with endpoint(answer, timeout=0.1, retries=0) as (model, _):
        try:
            with pytest.raises(SameScoreError, match=r"within the timeout of 0\.1 s"):
                model(asking("a"))
        finally:
            over.set()


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (said("half an ans", "content_filter"), "finish_reason is content_filter"),
        (said("half an ans", "abort"), "finish_reason is abort"),
        (said("half an ans", None), "finish_reason is None"),
        (said(None), "it has no text"),
        (said(None, "length"), "it has no text"),
        (said("", refusal="I cannot."), r"refused .* \(I cannot\)"),
        (Reply({"error": {"message": "Upstream died"}}), "Upstream died"),
        (Reply({"choices": []}), "not in OpenAI's form"),
        (Reply([]), "not in OpenAI's form"),
        (Reply({"error": {"message": "Too long."}}, 400), r"400 \(Too long\)"),
    ],
)
def test_what_is_no_answer_raises_and_names_its_row(reply, complaint):
    choosy = endpoint(lambda request: reply if prompt_of(request) == "b" else said("fine"))
    with choosy as (model, requests), pytest.raises(RowError, match=complaint) as caught:
        model(asking(*"abc"))
    assert (caught.value.row, list(map(prompt_of, requests)).count("b")) == (1, 1)


@pytest.mark.parametrize("content", [None, ""])
@pytest.mark.parametrize(
    ("reason", "remark"), [("length", "ran out of tokens while"), ("stop", "ended after")]
)
def test_reasoning_without_content_is_an_empty_answer_with_a_remark(content, reason, remark):
    with endpoint(lambda _: said(content, reason, reasoning_content="Hmm")) as (model, _):
        output = model(asking("a"))
    assert (output.prediction, output.details["reasoning"]) == ([""], ["Hmm"])
    assert [each.startswith(remark) for each in output.remarks] == [True]


def test_hidden_reasoning_that_used_up_the_tokens_is_remarked_and_tokens_are_counted():
    reply = said("", "length")
    reply.body["usage"] = {
        "prompt_tokens": 4,
        "completion_tokens": 9,
        "completion_tokens_details": {"reasoning_tokens": 9},
    }
    with endpoint(lambda _: reply) as (model, _):
        output = model(asking("a"))
    assert "while reasoning" in next(iter(output.remarks))
    assert output.details == {
        "model_input": ['[{"role": "user", "content": "a"}]'],
        "output": [""],
        "finish_reason": ["length"],
        "input_tokens": [4],
        "output_tokens": [9],
    }


@pytest.mark.parametrize("form", ["marks", "field", "opened by the template"])
def test_a_stop_string_does_not_end_the_reasoning_on_the_server(form):
    def answer(request):
        text = ("" if form == "opened by the template" else "<think>") + "maybe 3\n\nno</think>so 7\n\nmore"
        text = text.partition("\n\n")[0] if "stop" in request.body else text
        thought, _, content = text.removeprefix("<think>").partition("</think>")
        reply = said(content or None, reasoning=thought) if form == "field" else said(text)
        if form == "opened by the template" and "stop" in request.body:
            reply.body["choices"][0]["stop_reason"] = "\n\n"
        return reply

    with endpoint(answer, concurrency=1) as (model, requests):
        output = model(asking(*"abc", stop=["\n\n"]))
    assert (output.prediction, output.details["reasoning"]) == (["so 7"] * 3, ["maybe 3\n\nno"] * 3)
    assert list(map(prompt_of, requests)) == list("aabc")


def test_extra_fields_reach_the_request_and_each_sample_has_its_own_limits():
    options = {"extra_body": {"effort": "low", "temperature": None}, "chat_template_kwargs": {"think": False}}
    with endpoint(lambda _: said("1;2,3"), concurrency=1, **options) as (model, requests):
        assert model(asking("a", "b", stops=[[";"], [","]], token_limits=[3, 5])).prediction == ["1", "1;2"]
    assert requests[1].body == {
        "model": "served",
        "messages": [{"role": "user", "content": "b"}],
        "stop": [","],
        "max_tokens": 5,
        "effort": "low",
        "chat_template_kwargs": {"think": False},
    }


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0.5 with this model."),
        ("stop", "Unsupported parameter: 'stop' is not supported with this model."),
        ("top_p", "`temperature` and `top_p` cannot both be specified for this model."),
    ],
)
def test_a_field_that_the_server_refuses_is_left_out_with_a_remark(field, message):
    def answer(request):
        return Reply({"error": {"message": message}}, 400) if field in request.body else said("7;8")

    with endpoint(answer, concurrency=1) as (model, requests):
        output = model(asking("a", "b", temperature=0.5, top_p=0.9, seeds=[1, 2], stop=[";"]))
    assert (output.prediction, len(requests)) == (["7", "7"], 3)
    assert output.remarks == {f"were sent without {field}, which the server refuses": [True, True]}


def test_a_refusal_that_only_mentions_a_field_changes_no_other_request():
    def answer(request):
        return Reply({"error": "No talk of temperature."}, 400) if prompt_of(request) == "a" else said("7")

    with endpoint(answer, concurrency=1) as (model, requests), pytest.raises(RowError):
        model(asking("a", "b"))
    assert "temperature" in requests[-1].body


@pytest.mark.parametrize("status", [400, 500])
def test_a_prompt_that_always_fails_costs_only_itself(status, tmp_path):
    others_done, failing = threading.Event(), {"a"}

    def answer(request):
        if prompt_of(request) == "d":
            others_done.set()
        if prompt_of(request) in failing:
            others_done.wait(30)
            return Reply(b"", status)
        return said(prompt_of(request).upper())

    with endpoint(answer, answers=tmp_path, concurrency=2, retries=1) as (model, requests):
        with pytest.raises(RowError, match=rf"prompt\[0\] .* {status}"):
            model(asking(*"abcd"))
        failing.clear()
        requests.clear()
        assert model(asking(*"abcd")).prediction == list("ABCD")
    assert list(map(prompt_of, requests)) == ["a"]


def test_a_slow_request_holds_up_no_other_batch():
    others_done = threading.Event()

    def answer(request):
        return said(str(prompt_of(request) != "slow" or others_done.wait(30)))

    with endpoint(answer, concurrency=2) as (model, _), ThreadPoolExecutor() as threads:
        first = threads.submit(model, asking("slow", "a"))
        assert model(asking(*"bcd")).prediction == ["True"] * 3
        others_done.set()
        assert first.result().prediction == ["True"] * 2


def test_cancelled_requests_are_never_sent():
    def answer(_):
        pool.cancel_requests()
        return said("7")

    with (
        endpoint(answer, concurrency=1) as (model, requests),
        pytest.raises(SameScoreError, match="cancelled"),
    ):
        model(asking(*"abc"))
    assert len(requests) == 1


def test_a_rate_limit_outlasts_the_retries_but_not_for_ever(monkeypatch):
    with endpoint(in_turn(*[Reply(status=429)] * 6, said("7")), retries=1) as (model, _):
        assert model(asking("a")).prediction == ["7"]
    monkeypatch.setattr(client, "RATE_LIMIT_SECONDS", 0.05)
    with (
        endpoint(lambda _: Reply(status=429), retries=1) as (model, _),
        pytest.raises(SameScoreError, match="429"),
    ):
        model(asking("a"))


def test_azure_gets_its_version_and_its_header():
    with endpoint(lambda _: said("7"), query="?api-version=2024-10-21") as (model, requests):
        model(asking("a"))
    assert requests[0].path == "/v1/chat/completions?api-version=2024-10-21"
    assert (requests[0].headers["api-key"], "Authorization" in requests[0].headers) == (KEY, False)


def test_a_server_that_wants_max_completion_tokens_gets_them():
    def answer(request):
        if "max_tokens" in request.body:
            return Reply({"error": {"message": "Use 'max_completion_tokens' instead."}}, 400)
        return said(str(request.body["max_completion_tokens"]))

    with endpoint(answer, concurrency=1) as (model, requests):
        assert model(asking("a", "b", max_new_tokens=5)).prediction == ["5", "5"]
    assert len(requests) == 3


def test_a_completion_is_never_asked_for_without_its_token_limit():
    """vLLM names both fields when a prompt leaves too little room, and its default limit is 16 tokens."""

    def answer(request):
        if request.body["prompt"] == "long" and "max_tokens" in request.body:
            return Reply({"message": "'max_tokens' or 'max_completion_tokens' is too large: 99."}, 400)
        return Reply({"choices": [{"text": "7", "finish_reason": "stop"}]})

    with (
        endpoint(answer, chat=False, concurrency=1) as (model, requests),
        pytest.raises(RowError, match="is too large"),
    ):
        model(asking("long", "short", max_new_tokens=99))
    assert [each.body.get("max_tokens") for each in requests] == [99, 99]


def test_repeats_that_are_sent_without_a_seed_each_get_and_keep_their_own_answer(tmp_path):
    replies = in_turn(said("1"), said("2"))
    with endpoint(replies, answers=tmp_path, extra_body={"seed": None}, retries=0) as (model, _):
        outputs = [model(asking("a", temperature=1.0, seeds=[seed])).prediction for seed in (5, 6, 5)]
    assert outputs == [["1"], ["2"], ["1"]]


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        (Reply({"error": f"Wrong key {KEY[:12]}***"}, 401), "Check the key in OPENAI_API_KEY"),
        (Reply({"error": f"Bad header {KEY}"}, 400), r"Bad header \[key\]"),
        (Reply({"detail": f"No model for {KEY}"}, 404), "Check the url"),
        (Reply(f"{'.' * 290}{KEY}".encode(), 502), "502"),
        (Reply(f"<html>{KEY}".encode()), "did not answer in JSON"),
        (said("", KEY), "finish_reason"),
    ],
)
def test_the_key_shows_nowhere_though_the_server_repeats_it(reply, complaint, caplog):
    caplog.set_level(logging.INFO)
    with (
        endpoint(lambda _: reply, retries=1) as (model, _),
        pytest.raises(SameScoreError, match=complaint) as caught,
    ):
        model(asking("a"))
    assert KEY[:8] not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_a_redirect_is_not_followed():
    with serving(lambda _: said("elsewhere")) as (other, visits):
        moved = endpoint(lambda _: Reply(b"", 302, {"Location": other}))
        with moved as (model, _), pytest.raises(InputError, match="give the final url"):
            model(asking("a"))
    assert visits == []


def test_a_server_without_keys_needs_none_but_a_named_variable_must_be_usable(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with endpoint(lambda request: said(str("Authorization" in request.headers))) as (model, _):
        assert model(asking("a")).prediction == ["False"]
    for value, complaint in [("", "is not set"), (f"{KEY}\nmore", "a character that no key has")]:
        monkeypatch.setenv("OWN_KEY", value)
        with pytest.raises(InputError, match=complaint) as caught, endpoint(None, key_variable="OWN_KEY"):
            pass
        assert KEY not in str(caught.value)


def echoing(start):
    """A token is a word with the space before it, and its log-probability is minus its length."""

    def answer(request):
        tokens = [*start, *re.findall(r"\s*\S+", request.body["prompt"]), " more"]
        listed = {"tokens": tokens, "token_logprobs": [None, *(-len(token) for token in tokens[1:])]}
        listed["top_logprobs"] = [None, *({token: -len(token), " the": -3} for token in tokens[1:])]
        choice = {"text": "".join(tokens), "logprobs": listed, "finish_reason": "length"}
        return Reply({"choices": [choice], "usage": {"prompt_tokens": len(tokens) - 1}})

    return answer


CHOOSING = ModelInput(
    task="multiple_choice",
    size=2,
    prompts=["Pick one:", "Or"],
    choices=[["a", "bb cc", "ddd"], ["yes", "no"]],
)


@pytest.mark.parametrize("start", [[], ["<s>"]])
def test_likelihoods_come_from_the_echo_of_the_prompt(start):
    with endpoint(echoing(start)) as (model, _):
        assert model(CHOOSING).prediction == [[-2, -6, -4], [-4, -3]]
        answers = model(ModelInput(task="perplexity", size=2, texts=[["a bb ccc"], [""]]))
    assert [losses.tolist() for losses in answers.prediction] == [[1, 3, 4] if start else [3, 4], []]
    assert list(answers.remarks.values()) == ([] if start else [[True, False]])


@pytest.mark.parametrize(
    "reply",
    [
        Reply({"choices": [{"text": "x", "logprobs": None, "finish_reason": "length"}]}),
        Reply(
            {"choices": [{"text": "x", "logprobs": {"token_logprobs": [-1.0]}, "finish_reason": "length"}]}
        ),
        Reply({"error": "Setting 'echo' is not supported"}, 400),
    ],
)
def test_a_server_without_echo_cannot_choose(reply):
    with endpoint(lambda _: reply) as (model, _), pytest.raises(InputError, match="echo and logprobs"):
        model(CHOOSING)


def test_each_option_may_have_its_own_context_and_says_whether_it_is_greedy():
    model_input = replace(CHOOSING, size=1, prompts=None, contexts=[["One", "Two words "]], greedy=True)
    with endpoint(echoing([])) as (model, _):
        output = model(replace(model_input, choices=[[" a", "long b"]], raw=True))
    assert (output.prediction, output.details["greedy"]) == ([[-2, -7]], [[True, False]])
