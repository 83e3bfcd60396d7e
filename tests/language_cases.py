"""The architectures and kinds of rope that are compared with transformers."""

THRESHOLD = 16
LONG_ROPE = {
    "type": "longrope",
    "short_factor": [1 + pair / 8 for pair in range(8)],
    "long_factor": [2.0 + pair for pair in range(8)],
}
LLAMA3_ROPE = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0}
LLAMA3_ROPE |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LINEAR = {"rope_type": "linear", "factor": 8.0}
GEMMA = {"sliding_window": 5, "query_pre_attn_scalar": 24}
# transformers 5 never takes Phi-MoE's long factors, so they equal the short ones here.
SCALED_ROPE = {"type": "longrope", "short_mscale": 1.1, "long_mscale": 1.3}
SCALED_ROPE |= {
    f"{kind}_factor": [1 + pair / 8 for pair in range(16)] for kind in ("short", "long")
}
SCALED_ROPE |= {"original_max_position_embeddings": THRESHOLD}
CASES = {
    "llama": {"rope_scaling": LLAMA3_ROPE, "rope_theta": 500.0, "mlp_bias": True},
    "mistral": {"sliding_window": 5},
    "phi3": {
        "hidden_size": 128,
        "partial_rotary_factor": 0.5,
        "rope_scaling": LONG_ROPE,
        "original_max_position_embeddings": THRESHOLD,
        "tie_word_embeddings": True,
    },
    "qwen2": {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": {"rope_scaling": YARN, "tie_word_embeddings": True},
    "gemma2": GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    "gemma3_text": GEMMA | {"sliding_window_pattern": 2, "rope_scaling": LINEAR},
    "mixtral": {"intermediate_size": 96, "num_local_experts": 4, "sliding_window": 5},
    "phimoe": {
        "hidden_size": 128,
        "intermediate_size": 96,
        "attention_bias": True,
        "lm_head_bias": True,
        "rope_scaling": SCALED_ROPE,
    },
    "qwen3_moe": {
        "moe_intermediate_size": 64,
        "num_experts": 12,
        "num_experts_per_tok": 3,
        "mlp_only_layers": [0],
        "norm_topk_prob": True,
    },
}
