#include "jinja/render.h"

#include "jinja/builtins.h"
#include "jinja/syntax.h"

// Each turn of a loop, call of a macro and capture has one. A branch has none of its own.
typedef struct jinja_scope {
    jinja_value variables;
    struct jinja_scope *outer;
} scope;

typedef enum flow { FLOW_ON, FLOW_BREAK, FLOW_CONTINUE } flow;

static jinja_value evaluate(jinja *state, scope *in, const jinja_node *node);
static flow execute(jinja *state, scope *in, const jinja_node *statements, text *output);

// --- Variables ---

// It lives in the arena, as a macro may outlast it. Having failed, it is the outer one.
static scope *open_scope(jinja *state, scope *outer) {
    const jinja_value variables = jinja_container(state, JINJA_DICT);
    scope *inner = jinja_allocate(state, sizeof *inner);
    if (!inner) return outer;
    *inner = (scope){variables, outer};
    return inner;
}

static jinja_value look_up(jinja *state, const scope *in, span name) {
    for (; in; in = in->outer) {
        const jinja_value *found = jinja_find(state, in->variables, jinja_string(name));
        if (found) return *found;
    }
    return jinja_bind(state, jinja_globals, name, JINJA_NOTHING);
}

// The parser has bounded the depth of a target.
static void assign(jinja *state, scope *in, const jinja_node *target, jinja_value value) {
    if (target->form == JINJA_VARIABLE) {
        jinja_put(state, in->variables, jinja_string(target->name), value);
    } else if (target->form == JINJA_CONTAINER) {
        const jinja_items items = jinja_walk(state, value);
        size_t count = 0;
        for (const jinja_node *part = target->first; part; part = part->next, count++)
            if (count < items.count) assign(state, in, part, items.values[count]);
        if (count != items.count)
            jinja_fail(state, "it unpacks %zu values to %zu names", items.count, count);
    } else {
        const jinja_value owner =
            target->form == JINJA_ATTRIBUTE ? evaluate(state, in, target->first) : JINJA_NOTHING;
        if (owner.kind != JINJA_NAMESPACE)
            jinja_fail(state, "it sets what is neither a name nor in a namespace");
        jinja_put(state, owner, jinja_string(target->name), value);
    }
}

// --- Expressions ---

static jinja_value evaluate_container(jinja *state, scope *in, const jinja_node *node) {
    const jinja_value made = jinja_container(state, node->value.kind);
    for (const jinja_node *item = node->first; item; item = item->next) {
        const jinja_value value = evaluate(state, in, item);
        if (node->value.kind != JINJA_DICT) {
            jinja_append(state, made, value);
            continue;
        }
        item = item->next;
        jinja_put(state, made, value, evaluate(state, in, item));
    }
    return made;
}

static jinja_call evaluate_arguments(jinja *state, scope *in, const jinja_node *arguments,
                                     jinja_value self) {
    const jinja_call call = {self, jinja_container(state, JINJA_LIST),
                             jinja_container(state, JINJA_DICT)};
    for (const jinja_node *argument = arguments; argument; argument = argument->next)
        if (argument->form == JINJA_KEYWORD)
            jinja_put(state, call.keywords, jinja_string(argument->name),
                      evaluate(state, in, argument->first));
        else
            jinja_append(state, call.positional, evaluate(state, in, argument));
    return call;
}

static jinja_value call_macro(jinja *state, const jinja_function *function, jinja_call call) {
    scope *inner = open_scope(state, function->scope);
    const jinja_items positional = *call.positional.items;
    size_t index = 0, taken = 0;
    for (const jinja_node *parameter = function->macro->first; parameter;
         parameter = parameter->next, index++) {
        const jinja_value name = jinja_string(parameter->name);
        const jinja_value *given = index < positional.count
                                       ? &positional.values[index]
                                       : jinja_find(state, call.keywords, name);
        jinja_value value = {JINJA_UNDEFINED, .string = parameter->name};
        if (given)
            value = *given, taken++;
        else if (parameter->form == JINJA_KEYWORD)
            value = evaluate(state, inner, parameter->first);
        jinja_put(state, inner->variables, name, value);
    }
    if (taken < positional.count + call.keywords.items->count / 2)
        jinja_fail(state, "'%.*s' is given an argument that it does not take",
                   SPAN_SHOWN(function->macro->name));
    return evaluate(state, inner, function->macro->second);
}

static jinja_value evaluate_call(jinja *state, scope *in, const jinja_node *node,
                                 jinja_value callee) {
    if (callee.kind == JINJA_UNDEFINED)
        return jinja_refuse(state, "calling '%.*s'", SPAN_SHOWN(callee.string));
    if (callee.kind != JINJA_FUNCTION) return jinja_misuse(state, "it calls", callee);
    const jinja_function *function = callee.function;
    const jinja_call call = evaluate_arguments(state, in, node->second, function->self);
    if (state->status) return JINJA_NOTHING;
    return function->macro ? call_macro(state, function, call)
                           : jinja_run(state, function->builtin, call);
}

static void execute_whole(jinja *state, scope *in, const jinja_node *statements, text *output) {
    if (execute(state, in, statements, output) != FLOW_ON)
        jinja_fail(state, "'break' or 'continue' is outside a loop");
}

static jinja_value capture(jinja *state, scope *in, const jinja_node *statements) {
    text captured = {.arena = state->arena};
    execute_whole(state, open_scope(state, in), statements, &captured);
    return jinja_string(span_of_text(&captured));
}

// For the forms that start by evaluating their first part.
static jinja_value apply(jinja *state, scope *in, const jinja_node *node, jinja_value first) {
    switch (node->form) {
    case JINJA_ATTRIBUTE: return jinja_attribute(state, first, node->name);
    case JINJA_ITEM: return jinja_item(state, first, evaluate(state, in, node->second));
    case JINJA_SLICE: {
        const jinja_value bounds = evaluate(state, in, node->second);
        return state->status ? bounds : jinja_slice(state, first, bounds.items->values);
    }
    case JINJA_CALL: return evaluate_call(state, in, node, first);
    case JINJA_FILTER:
        return jinja_filter(state, node->name, evaluate_arguments(state, in, node->second, first));
    case JINJA_TEST:
        return jinja_test(state, node->name, evaluate_arguments(state, in, node->second, first));
    case JINJA_NOT: return jinja_boolean(!jinja_is_true(first));
    case JINJA_AND: return jinja_is_true(first) ? evaluate(state, in, node->second) : first;
    case JINJA_OR: return jinja_is_true(first) ? first : evaluate(state, in, node->second);
    case JINJA_CHOICE:
        return evaluate(state, in, jinja_is_true(first) ? node->second : node->third);
    default: return jinja_operate(state, node->name, first, evaluate(state, in, node->second));
    }
}

static jinja_value evaluate(jinja *state, scope *in, const jinja_node *node) {
    if (!jinja_enter(state)) return JINJA_NOTHING;
    state->line = node->line;
    jinja_value value;
    switch (node->form) {
    case JINJA_LITERAL: value = node->value; break;
    case JINJA_VARIABLE: value = look_up(state, in, node->name); break;
    case JINJA_CONTAINER: value = evaluate_container(state, in, node); break;
    case JINJA_CAPTURE: value = capture(state, in, node->first); break;
    default: value = apply(state, in, node, evaluate(state, in, node->first));
    }
    state->depth--;
    return state->status ? JINJA_NOTHING : value;
}

// --- Statements ---

static jinja_items choose_items(jinja *state, scope *in, const jinja_node *node) {
    const jinja_items items = jinja_walk(state, evaluate(state, in, node->first));
    if (!node->condition) return items;
    const jinja_value chosen = jinja_container(state, JINJA_LIST);
    scope *inner = open_scope(state, in);
    for (size_t index = 0; index < items.count && !state->status; index++) {
        assign(state, inner, node->target, items.values[index]);
        if (jinja_is_true(evaluate(state, inner, node->condition)))
            jinja_append(state, chosen, items.values[index]);
    }
    return jinja_walk(state, chosen);
}

static void describe_turn(jinja *state, jinja_value loop, jinja_items items, int64_t index) {
    const int64_t count = (int64_t)items.count;
    const struct {
        const char *name;
        jinja_value value;
    } fields[] = {
        {"first", jinja_boolean(index == 0)},
        {"last", jinja_boolean(index == count - 1)},
        {"index0", jinja_integer(index)},
        {"index", jinja_integer(index + 1)},
        {"revindex0", jinja_integer(count - index - 1)},
        {"revindex", jinja_integer(count - index)},
        {"length", jinja_integer(count)},
        {"previtem", index > 0 ? items.values[index - 1] : JINJA_NOTHING},
        {"nextitem", index + 1 < count ? items.values[index + 1] : JINJA_NOTHING},
    };
    for (size_t field = 0; field < ARRAY_COUNT(fields); field++)
        jinja_put(state, loop, jinja_word(fields[field].name), fields[field].value);
}

static flow execute_loop(jinja *state, scope *in, const jinja_node *node, text *output) {
    const jinja_items items = choose_items(state, in, node);
    const jinja_value loop = jinja_container(state, JINJA_NAMESPACE);
    bool has_finished_turn = false; // which is what `else` goes by
    for (size_t index = 0; index < items.count && !state->status; index++) {
        scope *inner = open_scope(state, in);
        describe_turn(state, loop, items, (int64_t)index);
        jinja_put(state, inner->variables, jinja_word("loop"), loop);
        assign(state, inner, node->target, items.values[index]);
        const flow ending = execute(state, inner, node->second, output);
        if (ending == FLOW_BREAK) break;
        has_finished_turn |= ending == FLOW_ON;
    }
    return has_finished_turn ? FLOW_ON : execute(state, open_scope(state, in), node->third, output);
}

static flow execute_one(jinja *state, scope *in, const jinja_node *node, text *output) {
    switch (node->form) {
    case JINJA_BREAK: return FLOW_BREAK;
    case JINJA_CONTINUE: return FLOW_CONTINUE;
    case JINJA_FOR: return execute_loop(state, in, node, output);
    case JINJA_IF:
        return execute(state, in,
                       jinja_is_true(evaluate(state, in, node->first)) ? node->second : node->third,
                       output);
    case JINJA_SET: assign(state, in, node->target, evaluate(state, in, node->first)); break;
    case JINJA_MACRO:
        jinja_put(state, in->variables, jinja_string(node->name),
                  jinja_make_function(state, (jinja_function){.macro = node, .scope = in}));
        break;
    default: jinja_write(state, output, jinja_text(state, evaluate(state, in, node->first)));
    }
    return FLOW_ON;
}

static flow execute(jinja *state, scope *in, const jinja_node *statements, text *output) {
    if (!jinja_enter(state)) return FLOW_ON;
    flow ending = FLOW_ON;
    for (const jinja_node *node = statements; node && ending == FLOW_ON && !state->status;
         node = node->next)
        ending = execute_one(state, in, node, output);
    state->depth--;
    return ending;
}

void jinja_render(jinja *state, span source, jinja_value variables, text *output) {
    execute_whole(state, &(scope){variables}, jinja_parse(state, source), output);
}
