"""The built-in workload: policy-gradient steps of a Qwen3-shaped GPT, dense or MoE, on megatron-core."""
