package host

import "context"

// wantsDir is where enabling any of our units links it.
const wantsDir = unitDir + "/multi-user.target.wants"

// installUnit has write put a unit's files in place, and enables it. systemd reads a unit that is new to
// it on first use, which spares the host a reload of all the others.
func (h *Host) installUnit(ctx context.Context, name string, write func() error) error {
	before, err := h.Unit(ctx, name)
	if err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	if !before.Exists && h.link(wantsDir+"/"+name, unitDir+"/"+name) == nil {
		if u, err := h.Unit(ctx, name); err == nil && u.Exists && !u.Disabled && !u.Stale {
			return nil
		}
	}
	return h.Enable(ctx, name)
}
