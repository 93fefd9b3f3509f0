"""Teaches a tiny BERT whether a sequence's first token is odd."""

import argparse
import hashlib
import time
from pathlib import Path

import torch
from transformers import (
    BertConfig,
    BertForSequenceClassification,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

parser = argparse.ArgumentParser()
parser.add_argument("--slow", action="store_true", help="Dawdle after the next checkpoint.")
slow = parser.parse_args().slow


class Progress(TrainerCallback):
    has_saved = False

    def on_train_begin(self, args, state, control, **_):
        print(f"starting at step {state.global_step}")

    def on_save(self, args, state, control, **_):
        self.has_saved = True

    def on_step_end(self, args, state, control, **_):
        if slow and self.has_saved:
            print(f"finished step {state.global_step}")
            time.sleep(2)


set_seed(0)
tokens = torch.randint(16, (64, 4))
examples = [{"input_ids": row, "labels": row[0] % 2} for row in tokens]
sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
model = BertForSequenceClassification(BertConfig(vocab_size=16, **sizes, **no_dropout))
arguments = TrainingArguments(
    output_dir="out",
    max_steps=400,
    learning_rate=0.003,
    logging_steps=20,
    save_steps=100,
    save_total_limit=2,
    enable_jit_checkpoint=True,
    dataloader_num_workers=1,
    dataloader_persistent_workers=True,
    disable_tqdm=True,
)
trainer = Trainer(model, arguments, train_dataset=examples, callbacks=[Progress()])
trainer.train(resume_from_checkpoint=any(Path("out").glob("checkpoint-*")))

weights = torch.nn.utils.parameters_to_vector(model.parameters()).tolist()
digest = hashlib.sha256(repr(weights).encode()).hexdigest()
print(f"ended at step {trainer.state.global_step} with weights {digest}")
