from torch import nn


class Cnn(nn.Module):
    def __init__(self, features, width=8):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv1d(1, width, 3, padding=1), nn.BatchNorm1d(width), nn.ReLU())
        self.dropout, self.score = nn.Dropout(0.02), nn.Linear(width, 1)

    def forward(self, rows):
        return self.score(self.dropout(self.layers(rows[:, None]).mean(dim=2)))
