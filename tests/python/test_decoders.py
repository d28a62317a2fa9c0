from pathlib import Path

import pytest

import isotrain

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

LLAMA = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=4, intermediate_size=40)
STRETCHED = dict(
    rope_type="llama3",
    rope_theta=100.0,
    factor=8.0,
    low_freq_factor=1.0,
    high_freq_factor=4.0,
    original_max_position_embeddings=32,
)
CONFIGS = {
    "gpt2": (
        "gpt2",
        dict(n_embd=32, n_layer=2, n_head=4, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0),
    ),
    "llama": ("llama", dict(LLAMA, num_key_value_heads=2)),
    "llama3": ("llama", dict(LLAMA, tie_word_embeddings=True, rope_parameters=STRETCHED)),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_a_decoder_trains_as_in_transformers_and_goes_back_there(name, run):
    kind, sizes = CONFIGS[name]
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=50, initializer_range=0.2, bos_token_id=1, eos_token_id=1, **sizes
    )
    theirs = transformers.AutoModelForCausalLM.from_config(config)
    theirs.save_pretrained("model")
    tokens = torch.randint(50, (4, 13))
    inputs, labels = tokens[:, :-1], tokens[:, 1:]

    session = isotrain.Session(
        "model", seq_len=12, batch_size=4, grain=2, lr=0.1, layout="tp=2,pp=2"
    )
    optimizer = torch.optim.SGD(theirs.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(theirs(inputs).logits.transpose(1, 2), labels)
        loss.backward()
        optimizer.step()
        assert session.step(inputs, labels).loss == pytest.approx(loss.item(), rel=1e-5)

    job = ["iso-train", "--model=model", "--data=synthetic", "--seq-len=12", "--batch-size=4"]
    run(*job, "--steps=0", "--export=untrained")
    assert isotrain.check("model", "untrained").identical
    run(*job, "--steps=4", "--out=whole", "--export=trained")
    run(*job, "--steps=4", "--out=resumed", "--stop-after=2")
    run(*job, "--steps=4", "--out=resumed", "--resume", "--zero=3", "--ranks=2", "--virtual")
    assert isotrain.check("whole", "resumed").identical
    _, report = transformers.AutoModelForCausalLM.from_pretrained(
        Path("trained"), output_loading_info=True
    )
    assert not any(report.values())
