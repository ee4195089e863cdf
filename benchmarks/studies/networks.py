"""The studies' neural networks, in PyTorch."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from torch import nn

BATCH_SIZE = 128
MAX_LEARNING_RATE = 0.005
EMBEDDING_SIZES = {"make": 4, "model": 8}
# The share of names that each batch replaces with the unknown name, so that its embedding is trained too.
NAME_DROPOUT = 0.05


class NetworkRegressor(RegressorMixin, BaseEstimator):
    """A multilayer perceptron with the scikit-learn estimator interface."""

    def __init__(
        self,
        layer_sizes: tuple[int, ...] = (16, 8, 4),
        dropout: float = 0.0,
        activation: type[nn.Module] = nn.ReLU,
        batch_norm: bool = False,
        epoch_count: int = 60,
    ) -> None:
        self.layer_sizes = layer_sizes
        self.dropout = dropout
        self.activation = activation
        self.batch_norm = batch_norm
        self.epoch_count = epoch_count

    def fit(self, features: np.ndarray, target: np.ndarray) -> "NetworkRegressor":
        """Train on `features`, shape (n_rows, n_features), and `target`, shape (n_rows,)."""
        torch.manual_seed(0)
        layers = []
        input_size = features.shape[1]
        for size in self.layer_sizes:
            normalization = nn.BatchNorm1d(size) if self.batch_norm else nn.Identity()
            layers += [nn.Linear(input_size, size), normalization, self.activation(), nn.Dropout(self.dropout)]
            input_size = size
        self.network_ = nn.Sequential(*layers, nn.Linear(input_size, 1))
        inputs = _to_tensor(features)
        _train_network(self.network_, lambda batch: self.network_(inputs[batch]), _to_tensor(target), self.epoch_count)
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        """Return predictions, shape (n_rows,), for `features`, shape (n_rows, n_features)."""
        return self.network_(_to_tensor(features))[:, 0].detach().numpy().astype(float)


class EmbeddingEncoder:
    """Entity embeddings of make and model, from a network that predicts log price from them and the numeric columns."""

    def __init__(self, table: pd.DataFrame, prices: pd.Series, epoch_count: int) -> None:
        torch.manual_seed(0)
        self.vocabularies = {field: pd.Index(table[field].unique()) for field in EMBEDDING_SIZES}
        self.embeddings = nn.ModuleDict(
            {field: nn.Embedding(len(self.vocabularies[field]) + 1, size) for field, size in EMBEDDING_SIZES.items()}
        )
        for embedding in self.embeddings.values():
            nn.init.normal_(embedding.weight, std=0.05)
        numeric_columns = table.select_dtypes("number")
        z_scores = (numeric_columns - numeric_columns.mean()) / numeric_columns.std()
        numeric_inputs = _to_tensor(z_scores.fillna(0).clip(-5, 5))
        codes_by_field = self._encode_names(table)
        input_size = numeric_inputs.shape[1] + sum(EMBEDDING_SIZES.values())
        head = nn.Sequential(nn.Linear(input_size, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1))

        def forward(batch: torch.Tensor) -> torch.Tensor:
            batch_codes = {
                field: codes[batch] * (torch.rand(len(batch)) > NAME_DROPOUT) for field, codes in codes_by_field.items()
            }
            return head(torch.hstack([numeric_inputs[batch], self._embed_codes(batch_codes)]))

        target = _to_tensor(np.log(prices / prices.median()))
        _train_network(nn.ModuleList([self.embeddings, head]), forward, target, epoch_count)

    def transform(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the concatenated embeddings of each row's make and model."""
        vectors = self._embed_codes(self._encode_names(table)).detach().numpy()
        return pd.DataFrame(vectors, table.index).add_prefix("vector ")

    def _encode_names(self, table: pd.DataFrame) -> dict[str, torch.Tensor]:
        """Return integer codes, shape (n_rows,), for each field. An unknown name has code 0."""
        return {field: torch.tensor(names.get_indexer(table[field]) + 1) for field, names in self.vocabularies.items()}

    def _embed_codes(self, codes_by_field: dict[str, torch.Tensor]) -> torch.Tensor:
        return torch.hstack([self.embeddings[field](codes) for field, codes in codes_by_field.items()])


def _train_network(network: nn.Module, forward: Callable, target: torch.Tensor, epoch_count: int) -> None:
    """Minimize the squared error with Adam and a one-cycle schedule. `forward` maps row indices to predictions."""
    batch_count = max(len(target) // BATCH_SIZE, 1)
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, MAX_LEARNING_RATE, total_steps=epoch_count * batch_count)
    for _ in range(epoch_count):
        for batch in torch.randperm(len(target)).tensor_split(batch_count):
            optimizer.zero_grad()
            nn.functional.mse_loss(forward(batch)[:, 0], target[batch]).backward()
            optimizer.step()
            scheduler.step()
    network.eval()


def _to_tensor(values: ArrayLike) -> torch.Tensor:
    return torch.tensor(np.asarray(values, np.float32))
