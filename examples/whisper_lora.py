"""Fine-tuning Whisper with LoRA. The frozen weights are left out of later saves. It needs peft and transformers.

python examples/whisper_lora.py runs/whisper recordings/ STEPS
dalsegno export runs/whisper --trained --out adapter
"""

import sys
from functools import partial

import peft
import torch
import transformers
from torch.utils.data import DataLoader

import dalsegno as ds

BASE = "openai/whisper-tiny"


def collate(processor, clips):
    waves = [clip.load(16000).numpy() for clip in clips]
    features = processor.feature_extractor(waves, sampling_rate=16000, return_tensors="pt").input_features
    tokens = processor.tokenizer([clip.text for clip in clips], padding=True, return_tensors="pt")
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)
    return {"input_features": features, "labels": labels[:, 1:]}  # The model adds the first token itself.


def main(folder, source, steps):
    with ds.Run(folder, {"base": BASE}, save_every=2) as run:
        processor = transformers.WhisperProcessor.from_pretrained(BASE, language="en", task="transcribe")
        base = transformers.WhisperForConditionalGeneration.from_pretrained(BASE)
        model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_dropout=0.05, target_modules=["q_proj", "v_proj"]))
        optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr=1e-3)
        run.track(model=model.train(), optimizer=optimizer)

        clips = [clip for clip in ds.data.read(source) if clip.text and clip.split in (None, "train")]
        loader = DataLoader(clips, batch_size=1, shuffle=True, collate_fn=partial(collate, processor))
        for batch in run.steps(loader, until=int(steps)):
            loss = model(**batch).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            run.log({"loss": loss})


if __name__ == "__main__":
    main(*sys.argv[1:])
