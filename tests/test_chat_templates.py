"""Chat templates against Jinja, set up as transformers sets it up."""

import datetime
import json
import random

import pytest

import brazen
from brazen.genai import Tokenizer

sandbox = pytest.importorskip("jinja2.sandbox")

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": 'Such as "Zürich" <b>'},
        "Days": {"type": "array", "items": {"type": "number", "minimum": 0.5}, "default": None},
    },
}
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}]
CALL = {"id": "call_0001", "function": {"name": "weather", "arguments": {"city": "Köln", "n": 2}}}
MESSAGES = [
    {"role": "system", "content": " Be brief.\n"},
    {"role": "user", "content": "It's {{ 7 * 7 }} 🙂\x00?"},
    {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nWait.", "tool_calls": [CALL]},
    {"role": "tool", "content": "21"},
    {"role": "user", "content": [{"type": "text", "text": "Thanks"}, {"type": "image"}]},
]

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 / 2, -7 // 2, -7 % 3, 7 % -3, 2 ** 10
2 ** -1, -2 ** 2, 7.5 // 2, -7.5 % 2, true + 1
1.0, 0.1 + 0.2, 1e16, 1e15, 1.5e-7, 0.0001, 123456.789, -0.0, 1 / 3, 1e300 * 10
1 < 2 < 3, 3 > 2 > 2, 'a' <= 'b', [1, 2] < [1, 3]
1 == 1.0, (1, 2) == [1, 2], {'a': 1} != {'a': 1}
0 or 'x', 1 and [], not 1 == 2, 'y' if 0 else 'z' if 1
'y' if 0, none, nothing, nothing == nothing
'a' 'b' ~ 1 ~ none ~ nothing, 'ab' * 2, 2 * [0], [1] + [2], (1,), (), {'k': {'l': [1]}}, '}}'
'\n\t\\\'\x41\u00e9\101\q', "it's", 'both "\'', '\x7f\xa0\u200d é🙂'
'b' in 'abc', 2 not in [1, 2], 'role' in messages[0], 'a' in nothing, 'x' not in ('x', 'y')
messages[-1].content.0['text'], messages[9], messages[0].missing, none.x, 'é🙂z'[1], 'é🙂z'[::-1]
[0, 1, 2, 3, 4][1:], [0, 1, 2, 3, 4][:-2], [0, 1, 2, 3, 4][3:0:-2], [0, 1][5:], 'abc'[-9:2]
messages[0].get('role'), messages[0].get('x'), messages[0].get('x', 1), messages[0].keys() | list
messages[0].items() | list, messages[0].values() | list, messages[0]['items'] is defined
' a b '.strip(), 'xxaxx'.lstrip('x'), 'a\n\n'.rstrip('\n')
'\u3000a\x1f' | trim, '-a-' | trim('-')
'a,b,,c'.split(','), ' a  b c '.split()
' a b c '.split(none, 1), 'a,b,c'.split(',', 1), ''.split(',')
'abc'.startswith('ab'), 'abc'.endswith(('x', 'bc')), 'a'.endswith('aa'), '-'.join(['a', 'b'])
'aXbXc'.replace('X', ''), 'aXbXc' | replace('X', '--', 1), 'a\r\nb\n\nc\n'.splitlines()
'Éa straße' | upper, 'ÉA'.lower(), 'éA b' | capitalize, "it's a-b c_d" | title, "it's a_b".title()
'a\n\nb\n' | indent, 'a\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true)
'<' + ('>' | safe), '<&"' | e | string + '' ~ '', 5 | string, [1, 'a'] | string
'12' | int, '1.9' | int, 'x' | int(7), -2.7 | int, '2.5' | float, 3 | float, -3 | abs, none | int
'2024-01-31' | int, '1.2.3' | float, '.5' | float, '-08' | int, '+1e3' | int, '-' | int(7)
nothing | default('d'), '' | default('d')
'' | d('d', true), none | default('d'), nothing | default
'é🙂' | length, messages | count, {} | length
nothing | length, 'ab' | list, [] | first, 'ab' | last
[1, 2] | join(', '), messages | join('/', attribute='role'), [1, 2] | sum, [1, 2] | reverse | list
messages | map(attribute='role') | map('upper') | unique | list
['a b'] | map('replace', ' ', '') | list
messages | map(attribute='tool_calls.0.id', default='-') | list
tools | map(attribute='function.name') | first
messages | selectattr('role', 'equalto', 'user') | list | length
messages | selectattr('tool_calls') | list
messages | rejectattr('role', 'in', ['user', 'tool']) | join(attribute='role')
[0, 1, 2] | select | list
[1, 2, 3] | reject('odd') | list
'always' if [] | select else 'never', none | selectattr('x') | list
['b', 'A', 'a'] | sort, [1, 3, 2] | sort(reverse=true), messages | sort(attribute='role') | first
tools[0].function.parameters.properties | dictsort, {'a': 2, 'b': 1} | dictsort(by='value')
[3, 1, 2] | min, ['a', 'B'] | max, {'a': 1} | items | list, nothing | items | list
range(3) | list, range(5, 0, -2) | list, dict({'a': 1}, b=2), namespace(a=1).a
1 is number, true is integer, 1.0 is float, 'a' is iterable
1 is iterable, {} is mapping, {} is sequence
nothing is undefined, none is not none, 0 is false
true is true, 6 is divisibleby 3, 2 is in [2], 3 is even
tools | tojson, messages | tojson(indent=2)
messages | tojson(ensure_ascii=true), [[], {}] | tojson(indent=1)
tools | tojson(separators=(',', ':'), sort_keys=true), {1: (2.0, none)} | tojson, tools, messages
bos_token, eos_token, documents, add_generation_prompt
""".strip().splitlines()

STATEMENTS = [
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}"
    "{{ loop.revindex0 }}{{ loop.first }}{{ loop.last }}{{ loop.length }}"
    "{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}",
    "{% for m in messages if m.role != 'user' %}{{ m.role }}{{ ',' if not loop.last }}{% endfor %}",
    "{% for i in range(9) %}{% if i == 1 %}{% continue %}{% elif i > 3 %}"
    "{% break %}{% else %}{{ i }}"
    "{% endif %}{% endfor %}{% for i in [] %}a{% else %}b{% endfor %}",
    "{% for a, (b, c) in [[1, 'xy']] %}{% for d in b ~ c %}{{ loop.index }}"
    "{% endfor %}{{ loop.index }}{% endfor %}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = x + i %}{{ x }}{% endfor %}{{ x }}",
    "{% set n = namespace(x=0) %}{% for i in [1, 2] %}{% set n.x = n.x + i %}{% endfor %}{{ n.x }}",
    "{% if true %}{% set a, b = 1, 2 %}{% endif %}{% set c %} {{ a + b }} {% endset %}[{{ c }}]",
    "{% set messages = messages[1:] %}{{ messages | length }}",
    "{% macro f(a, b=a ~ '!', c=none) %}{{ a }}{{ b }}{{ c }}{{ late }}"
    "{% endmacro %}{% set late = 1 %}"
    "{{ f('x') }}{{ f(1, c=2) | upper }}{{ f() }}",
    "{% macro kind(s) %}{{ s.type }}{% if 'items' in s %}"
    "[{{ kind(s['items']) }}]{% endif %}{% endmacro %}"
    "{% for name, s in tools[0].function.parameters.properties.items() %}"
    "{{ name }}: {{ kind(s) }}\n{% endfor %}",
    "{% for m in messages %}\r\n  {% if m.content is string %}\r\n"
    "{{ m.content.split('</think>')[-1].lstrip('\\n') }}\r\n  {% endif %}\r\n{% endfor %}\r\n",
]


@pytest.fixture
def folder(tmp_path):
    model = {"type": "BPE", "vocab": {"a": 0}, "merges": []}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"model": model}))
    return tmp_path


def configure(folder, **members):
    (folder / "tokenizer_config.json").write_text(json.dumps(members))
    return Tokenizer(folder)


@pytest.fixture
def render(folder):
    tokenizer = configure(folder, bos_token="<s>", eos_token={"content": "</s>"}, pad_token=None)
    return lambda source: tokenizer.apply_chat_template(
        json.dumps(MESSAGES), template_str=source, tools=json.dumps(TOOLS)
    )


def expected(source):
    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda x, ensure_ascii=False, **style: json.dumps(
        x, ensure_ascii=ensure_ascii, **style
    )
    given = {"messages": MESSAGES, "tools": TOOLS, "documents": None, "add_generation_prompt": True}
    return environment.from_string(source).render(bos_token="<s>", eos_token="</s>", **given)


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_expressions_and_statements(render):
    for source in [f"{{{{ {line} }}}}" for line in EXPRESSIONS] + STATEMENTS:
        assert render(source) == expected(source), source


def test_whitespace_control(render):
    rng = random.Random(0)

    def gap():
        return "".join(
            rng.choices(["\n", "\n", " ", "  ", "\t", "a", "\r\n", "\xa0"], k=rng.randrange(4))
        )

    def tag():
        opening, inside, closing = rng.choice(
            [("{%", "set a = 1", "%}"), ("{#", "c", "#}"), ("{{", "1", "}}")]
        )
        signs = ["", "", "-"] + ["+"] * (opening != "{{")
        return f"{opening}{rng.choice(signs)} {inside} {rng.choice(signs)}{closing}"

    for _ in range(300):
        source = "".join(gap() + tag() for _ in range(4)) + gap()
        assert render(source) == expected(source), ascii(source)


def test_what_transformers_adds(render, folder):
    assert render("{% generation %}{{ 1 }}{% endgeneration %}") == "1"
    before = datetime.datetime.now()
    date = render("{{ strftime_now('%d %b %Y') }}")
    assert date in {moment.strftime("%d %b %Y") for moment in (before, datetime.datetime.now())}
    with pytest.raises(ValueError, match="Roles must alternate"):
        render("{{ raise_exception('Roles must alternate') }}")
    tokenizer = configure(
        folder,
        chat_template="{{ messages[0] | tojson }} {{ tools }}"
        " {{ add_generation_prompt }} {{ think }}",
    )
    messages = [{"role": "assistant", "content": None, "reasoning": "r"}]
    tidy = {"thinking": "r", "role": "assistant", "reasoning": "r", "reasoning_content": "r"}
    rendered = tokenizer.apply_chat_template(messages, add_generation_prompt=False, think=1.5)
    assert rendered == f"{json.dumps(tidy)} None False 1.5"


def test_where_templates_are_found(folder):
    with pytest.raises(brazen.InvalidModelError, match="has no chat template"):
        Tokenizer(folder).apply_chat_template([])
    named = [{"name": name, "template": name} for name in ("rag", "default", "tool_use")]
    tokenizer = configure(folder, chat_template=named)
    assert tokenizer.apply_chat_template([]) == "default"
    assert tokenizer.apply_chat_template([], tools=TOOLS) == "tool_use"
    (folder / "chat_template.jinja").write_bytes("{{ bos_token }}\r\n".encode("utf-8-sig"))
    (folder / "special_tokens_map.json").write_text('{"bos_token": "<s>"}')
    assert Tokenizer(folder).apply_chat_template([]) == "<s>"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("\n\n{{ nothing.x }}", "line 3: it looks into 'nothing', which is undefined"),
        ("{{ 'a' + messages[4].content }}", "it adds to a string a list"),
        ("{{ 1 // 0 }}", "divides by zero"),
        ("{% if 1 %}", "it ends without endif"),
        ("{% for a in [] %}{% endif %}", "it has 'endif' in place of endfor"),
        ("{{ (1 }}", "a tag lacks its '}}', or a bracket"),
        ("{% include 'other' %}", "the tag 'include' is not supported"),
        ("{{ 1 | filesizeformat }}", "the filter 'filesizeformat' is not supported"),
        ("{{ '1' | int(base=2) }}", "an argument of 'int' is not supported"),
        ("{{ messages.append(1) }}", "calling 'append' is not supported"),
        ("{{ 2 ** 64 }}", "an integer of over 63 bits is not supported"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nests more than"),
        pytest.param("{{ " + "(" * 9999 + ")" * 9999 + " }}", "nests more than", id="brackets"),
        pytest.param("{{ 1" + " + 1" * 9999 + " }}", "nests more than", id="chain"),
        (
            "{% set n = namespace() %}{% for i in range(999) %}"
            "{% set n.x = [n.x] %}{% endfor %}{{ n.x }}",
            "nests more than",
        ),
        (
            "{% set s = 'a' * 99999 %}{% for i in range(9999) %}{{ s.strip() > '' }}{% endfor %}",
            "too many steps",
        ),
        ("{{ ('a' * 99999) * 99999 }}", "too much text"),
    ],
)
def test_failures_give_their_cause(render, source, message):
    with pytest.raises(brazen.Error, match=message):
        render(source)


def test_damaged_templates_fail_cleanly(render):
    rng, failures = random.Random(1), 0
    for _ in range(3000):
        source = rng.choice([f"{{{{ {rng.choice(EXPRESSIONS)} }}}}", rng.choice(STATEMENTS)])
        start, end = sorted(rng.choices(range(1, len(source)), k=2))
        try:
            render(source[:start] + source[end:])
        except brazen.Error:
            failures += 1
    assert 1500 < failures < 3000


def test_messages_must_be_a_list_of_objects(folder):
    tokenizer = configure(folder, chat_template="x")
    for messages, cause in [("[{", "no JSON"), ('["hello"]', "no list of objects")]:
        with pytest.raises(ValueError, match=cause):
            tokenizer.apply_chat_template(messages)
