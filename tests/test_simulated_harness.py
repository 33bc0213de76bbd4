"""The simulated harness keeps the same contract as the real ones."""

from integration.harness_contract import HarnessContract


class TestSimulatedHarness(HarnessContract):
    pass
