import pytorch_lightning as pl
from torch import nn


class Gru(pl.LightningModule):
    def __init__(self, features, width=8):
        super().__init__()
        self.gru, self.score = nn.GRU(1, width, batch_first=True), nn.Linear(width, 1)

    def forward(self, rows):
        outputs, _ = self.gru(rows[:, :, None])
        return self.score(outputs.mean(dim=1))
