package agent

import (
	"example.com/bootstrap/bootstrap/internal/driver/rpc"
	"example.com/bootstrap/bootstrap/internal/driver/rpc/peers"
	"example.com/bootstrap/bootstrap/internal/state"
	"example.com/bootstrap/bootstrap/internal/state/memo"
)

// files reads the host's records and certificate again only when one has been replaced. With an error, each method
// returns the last value that could be read.
type files struct {
	root       state.Root
	lastOwn    memo.Value[ownRecords]
	lastLedger memo.Value[state.Ledger]
}

type ownRecords struct {
	self  state.Self
	trust rpc.Trust
}

func (f *files) load() (state.Self, rpc.Trust, error) {
	own, err := f.lastOwn.Get(func() (own ownRecords, err error) {
		if own.self, err = f.root.Self(); err == nil {
			own.trust, err = peers.OwnTrust(own.self)
		}
		return own, err
	}, f.root.Path(state.HostFile), f.root.Path(state.ConfigFile), f.root.Path(state.AgentPair))
	return own.self, own.trust, err
}

func (f *files) ledger() (state.Ledger, error) {
	return f.lastLedger.Get(f.root.Ledger, f.root.Path(state.LedgerFile), f.root.Path(state.CopyOf(state.LedgerFile)))
}

func (f *files) self() (state.Self, error) {
	self, _, err := f.load()
	return self, err
}

func (f *files) trust() (rpc.Trust, error) {
	_, trust, err := f.load()
	return trust, err
}
