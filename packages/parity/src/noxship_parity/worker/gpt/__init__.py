"""The built-in workload: one policy-gradient step of a Qwen3-shaped GPT on megatron-core."""
