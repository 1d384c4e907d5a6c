from transformers import AutoModelForCausalLM

from hf_selection.models.checkpoint import Checkpoint


def test_a_model_that_we_load_runs_no_kernels_from_the_hub(models):
    assert not Checkpoint(models["llama"]).load(AutoModelForCausalLM).train().use_kernels
