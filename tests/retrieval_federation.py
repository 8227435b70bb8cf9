"""Playing an image-text method against real workers without a network."""

from direct_federation import DirectFederation
from fedtaste.retrieval.worker import RetrievalWorker
from fedtaste.settings import configure
from fedtaste.worker import NodeContext
from fedtaste_workbench.splitting import role_of


class Federation(DirectFederation):
    def __init__(self, parts, out, public=(), tamper=None, **settings):
        self.own, self.out, self.public = configure(settings), out, public
        super().__init__(self.own, tamper)
        for name, samples in parts.items():
            if role_of(name) in self.method.roles:
                self.join(name, samples)

    def join(self, name, samples):
        role, settings = role_of(name), self.method.settings
        out = self.out / name
        context = NodeContext(name, role, "run", settings, self.own, out, public=self.public)
        self.admit(name, role, RetrievalWorker(samples, context))
