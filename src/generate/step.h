// A step is what a generator runs: a decoder, rewritten to take a feed and give the next one. So a
// GPU goes from token to token without the host, and one plan serves them all.
#pragma once

#include "generate/decoder.h"

// Its inputs and outputs, besides the decoder's outputs and its cache.
#define STEP_FEED "brazen.feed"           // int64 [batch, STEP_TOKENS + width]
#define STEP_NEXT_FEED "brazen.next_feed" // the same with one token
#define STEP_SEEN "brazen.seen"           // bool [batch, vocabulary], or empty without a penalty
#define STEP_NEXT_SEEN "brazen.next_seen"
#define STEP_KNOBS "brazen.knobs"     // float32 [STEP_KNOB_COUNT]
#define STEP_CHOICES "brazen.choices" // empty; its extents say which nodes run

// int64 [batch, STEP_TURNS]. The token that follows n others, or -1 if no logit could win, is in
// column n % STEP_TURNS. The next step leaves it as it is, so the host may read it meanwhile.
#define STEP_CHOSEN "brazen.chosen"
enum { STEP_TURNS = 2 };

// The columns of a feed.
enum {
    STEP_FILL,   // the tokens in the cache before these
    STEP_COUNT,  // the tokens that are no padding; with 0, the sequence stands still
    STEP_RANDOM, // keys its random numbers, and grows by STEP_RANDOM_STRIDE
    STEP_TOKENS,
    STEP_NARROW_FEED, // the columns with one token
};
#define STEP_RANDOM_STRIDE (INT64_C(1) << 32)

enum { STEP_TEMPERATURE, STEP_TOP_P, STEP_PENALTY, STEP_MIN_LENGTH, STEP_KNOB_COUNT };

// The axes of the choices. They are part of a plan's key, where data would have to cut it.
typedef enum step_choice {
    STEP_NOTHING, // 0, which keeps the tensor empty
    STEP_IS_LONG, // takes the long tables of rope
    STEP_PICKS,   // computes outputs for the last of the tokens that count, not for all
    STEP_PENALIZES,
    STEP_SAMPLES,
    STEP_CUTS_TAIL, // heeds top_p
    STEP_TOP_K,     // or 0
    STEP_BLOCK,     // the logits that the search for the top k takes together
    STEP_CHOICE_COUNT,
} step_choice;

brazen_status *step_rewrite(model *model, const generate_decoder *decoder,
                            const generate_vocabulary *vocabulary);
