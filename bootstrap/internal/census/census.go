// Package census finds out which of a server's clients speak TLS. On a port that serves both schemes
// only the traffic tells, so it looks at the first bytes of each packet for a while. It keeps none.
package census

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// Speech is what a connection was seen to speak.
type Speech string

// The kinds of speech. A Silent connection is open and sent nothing.
const (
	Plain  Speech = "plain"
	TLS    Speech = "tls"
	Silent Speech = "silent"
)

// Client is an address with at least one connection of that kind.
type Client struct {
	Address netip.Addr `json:"address"`
	// Via names the host of a loopback address, where several hosts' clients are in one list.
	Via    string `json:"via,omitempty"`
	Speech Speech `json:"speech"`
}

func (c Client) String() string {
	who := strings.TrimSuffix(c.Address.String()+" on "+c.Via, " on ")
	if c.Speech == Silent {
		return who + ", whose connection is open and was silent"
	}
	return who + ", which speaks " + string(c.Speech)
}

// Suspects returns the clients that closing the plain listeners may cut off: those that spoke plain,
// and the silent ones at an address from which nothing spoke TLS.
func Suspects(clients []Client) []Client {
	return slices.DeleteFunc(tidy(clients), func(c Client) bool {
		return c.Speech == TLS || c.Speech == Silent && (slices.Contains(clients, Client{c.Address, c.Via, TLS}) || slices.Contains(clients, Client{c.Address, c.Via, Plain}))
	})
}

func tidy(clients []Client) []Client {
	return slices.Compact(slices.SortedFunc(slices.Values(clients), func(a, b Client) int {
		return cmp.Or(a.Address.Compare(b.Address), cmp.Compare(a.Via, b.Via), cmp.Compare(a.Speech, b.Speech))
	}))
}

// Listener is where the server takes clients. An unspecified address stands for all of the host's.
type Listener struct {
	Address netip.AddrPort
	// Plain and TLS are the schemes that it serves.
	Plain, TLS bool
}

type connection struct{ server, client netip.AddrPort }

// tally gathers what is seen of one server's connections.
type tally struct {
	listeners []Listener
	// local holds the host's addresses: it also sees its own calls to other hosts on the same port.
	local []netip.Addr
	seen  map[connection]Speech
}

func (t *tally) listener(at netip.AddrPort) (Listener, bool) {
	for _, l := range t.listeners {
		everywhere := l.Address.Addr().IsUnspecified() && (at.Addr().IsLoopback() || slices.Contains(t.local, at.Addr()))
		if l.Address == at || everywhere && l.Address.Port() == at.Port() {
			return l, true
		}
	}
	return Listener{}, false
}

// note records a connection with the start of one segment, which may be empty.
func (t *tally) note(c connection, payload []byte) {
	l, ours := t.listener(c.server)
	// A TLS record begins with its type and version. Later segments of a long one begin with anything.
	record := len(payload) >= 3 && payload[0] >= 20 && payload[0] <= 23 && payload[1] == 3 && payload[2] <= 4
	switch {
	case !ours:
	case !l.TLS:
		t.seen[c] = Plain
	case !l.Plain, record:
		t.seen[c] = TLS
	case len(payload) >= 3 && t.seen[c] != TLS:
		t.seen[c] = Plain
	case t.seen[c] == "":
		t.seen[c] = Silent
	}
}

// packet records an IP packet that holds TCP data.
func (t *tally) packet(p []byte) {
	const tcp = 6
	var from, to netip.Addr
	switch {
	case len(p) >= 20 && p[0]>>4 == 4 && p[9] == tcp && binary.BigEndian.Uint16(p[6:])&0x1fff == 0:
		// A short frame is padded, and a segment that the card will cut up may give no length.
		if size := int(binary.BigEndian.Uint16(p[2:])); size >= 20 {
			p = p[:min(size, len(p))]
		}
		from, to, p = netip.AddrFrom4([4]byte(p[12:])), netip.AddrFrom4([4]byte(p[16:])), p[min(int(p[0]&15)*4, len(p)):]
	case len(p) >= 40 && p[0]>>4 == 6 && p[6] == tcp:
		from, to, p = netip.AddrFrom16([16]byte(p[8:])), netip.AddrFrom16([16]byte(p[24:])), p[40:]
	default:
		return
	}
	if len(p) < 20 || int(p[12]>>4)*4 >= len(p) {
		return
	}
	a, b := netip.AddrPortFrom(from, binary.BigEndian.Uint16(p)), netip.AddrPortFrom(to, binary.BigEndian.Uint16(p[2:]))
	payload := p[int(p[12]>>4)*4:]
	t.note(connection{a, b}, payload)
	t.note(connection{b, a}, payload)
}

// clients adds the open connections of the kernel's TCP tables, and leaves out those that the server
// has made to itself. own holds the inodes of the server's sockets.
func (t *tally) clients(tables string, own map[string]bool) (clients []Client) {
	const established = "01"
	toItself := map[connection]bool{}
	for line := range strings.Lines(tables) {
		if field := strings.Fields(line); len(field) > 9 && field[3] == established {
			here, there := tableAddress(field[1]), tableAddress(field[2])
			t.note(connection{here, there}, nil)
			toItself[connection{there, here}] = own[field[9]]
		}
	}
	for c, speech := range t.seen {
		if !toItself[c] {
			clients = append(clients, Client{Address: c.client.Addr(), Speech: speech})
		}
	}
	return tidy(clients)
}

// tableAddress reads ADDRESS:PORT in hex. The address is in words of the machine's own byte order.
func tableAddress(text string) netip.AddrPort {
	address, port, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(address)
	for i := 0; i+4 <= len(raw); i += 4 {
		binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
	}
	ip, _ := netip.AddrFromSlice(raw)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(ip.Unmap(), uint16(number))
}
