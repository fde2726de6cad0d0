"""What `transformers` does before the encoder and after it."""

from pathlib import Path

from torch import Tensor

from course.whisper import hub_folder
from course.whisper.recording import RATE, Samples


class Recognizer:
    def __init__(self, folder: Path) -> None:
        self._processor = hub_folder.processor_in(folder)
        self._model = hub_folder.model_in(folder)

    def features(self, samples: Samples) -> Tensor:
        """(1, mels, frames): the log-mel spectrogram, padded to 30 s."""
        extract = self._processor.feature_extractor
        features: Tensor = extract(samples, sampling_rate=RATE, return_tensors="pt").input_features
        return features

    def encoded(self, features: Tensor) -> Tensor:
        """By its own encoder."""
        output: Tensor = self._model.model.encoder(features).last_hidden_state
        return output

    def words(self, encoded: Tensor) -> str:
        from transformers.modeling_outputs import BaseModelOutput

        tokens = self._model.generate(encoder_outputs=BaseModelOutput(encoded))
        return str(self._processor.decode(tokens[0], skip_special_tokens=True)).strip()
