package proxy

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"example.com/bootstrap/bootstrap/internal/roster"
)

const stateVersion = 1

// state is what the proxy has learnt, and keeps across a reboot.
type state struct {
	Version int `json:"version"`
	// Seed is the configuration's incarnation that the rest was learnt under.
	Seed string `json:"seed"`
	// Incarnation is Seed or its successor; with an empty Seed, the first one seen or its successor.
	Incarnation string `json:"incarnation"`
	Generation  int64  `json:"generation"`
	// Masters is the newest roster's list. It is empty until a roster has been accepted.
	Masters []string `json:"masters"`
}

func (s state) sawRoster() bool { return len(s.Masters) > 0 }

// seeded returns the state that holds under a configuration with this incarnation.
func (s state) seeded(incarnation string) state {
	// A configuration that catches up with what the proxy already follows is no change of cluster.
	if incarnation != s.Seed && incarnation != s.Incarnation {
		s = state{Incarnation: incarnation}
	}
	s.Version, s.Seed = stateVersion, incarnation
	return s
}

// learn returns the state after a server has shown r, and whether it differs from s.
func (s state) learn(r roster.Roster) (state, bool) {
	if r.Incarnation == s.Incarnation {
		if s.sawRoster() && r.Generation <= s.Generation {
			return s, false
		}
	} else if s.Incarnation != "" && !r.Succeeds(s.Incarnation) {
		return s, false
	}
	// A restore may take the generation back, so a successor's roster wins whatever its number.
	s.Incarnation, s.Generation, s.Masters = r.Incarnation, r.Generation, r.Masters
	return s, true
}

// loadState returns the empty state for a missing file, and with any error.
func loadState(path string) (state, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return state{}, nil
	} else if err != nil {
		return state{}, err
	}
	var s state
	if err := json.Unmarshal(data, &s); err != nil {
		return state{}, fmt.Errorf("read %s: %w", path, err)
	}
	if s.Version != stateVersion {
		return state{}, fmt.Errorf("%s has version %d, and this release reads version %d", path, s.Version, stateVersion)
	}
	return s, nil
}
