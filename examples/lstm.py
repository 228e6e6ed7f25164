"""An encoder: an LSTM in place of the GRU. Acting, training and the diagnostics all use these two steps."""

import torch

from trl_crl.modules import Encoder


class LSTM(Encoder):
    def make_layers(self):
        self.cell = torch.nn.LSTMCell(self.inputs, self.hidden)

    def initial_state(self, count):
        return torch.zeros(count, self.hidden), torch.zeros(count, self.hidden)  # The first is the output.

    def step(self, state, *transition):
        return self.cell(self.features(*transition), state)
