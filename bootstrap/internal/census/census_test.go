package census

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

// segment returns an IPv4 or IPv6 packet of TCP.
func segment(from, to, payload string) []byte {
	a, b := netip.MustParseAddrPort(from), netip.MustParseAddrPort(to)
	tcp := make([]byte, 20)
	binary.BigEndian.PutUint16(tcp, a.Port())
	binary.BigEndian.PutUint16(tcp[2:], b.Port())
	tcp[12] = 5 << 4
	ip := []byte{0x60, 0, 0, 0, 0, 0, 6, 64}
	if a.Addr().Is4() {
		ip = []byte{0x45, 0, 0, byte(40 + len(payload)), 0, 0, 0x40, 0, 64, 6, 0, 0}
	}
	return slices.Concat(ip, a.Addr().AsSlice(), b.Addr().AsSlice(), tcp, []byte(payload))
}

// established returns a line of /proc/net/tcp.
func established(here, there string, inode int) string {
	hex := func(text string) string {
		at := netip.MustParseAddrPort(text)
		return fmt.Sprintf("%08X:%04X", binary.NativeEndian.Uint32(at.Addr().AsSlice()), at.Port())
	}
	return fmt.Sprintf("0: %s %s 01 0:0 0:0 0 0 0 %d 1\n", hex(here), hex(there), inode)
}

func sharedPort() *tally {
	return &tally{
		listeners: []Listener{{netip.MustParseAddrPort("0.0.0.0:2379"), true, true}},
		local:     []netip.Addr{netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("fd00::1")}, seen: map[connection]Speech{},
	}
}

func TestSuspects(t *testing.T) {
	const server, record = "10.0.0.1:2379", "\x17\x03\x03\x00\x20"
	tally := sharedPort()
	for _, p := range [][]byte{
		segment("10.0.0.2:1", server, "PRI * HTTP/2.0"),
		segment("[fd00::2]:1", "[fd00::1]:2379", "GET /v2/keys"),
		// The middle of a long record looks like anything, before its start is seen and after.
		segment("10.0.0.3:1", server, "zzzzz"), segment(server, "10.0.0.3:1", record), segment("10.0.0.3:1", server, "zzzzz"),
		// This host's own call to another member, and a bare acknowledgement with a short frame's padding.
		segment("10.0.0.1:5", "10.0.0.9:2379", "PRI *"), append(segment("10.0.0.8:1", server, ""), 0, 0, 0, 0, 0, 0),
		segment("127.0.0.1:7", "127.0.0.1:2379", "PRI *"),
	} {
		tally.packet(p)
	}
	tables := established(server, "10.0.0.3:2", 1) + established(server, "10.0.0.4:1", 2) +
		established("127.0.0.1:2379", "127.0.0.1:7", 3) + established("127.0.0.1:7", "127.0.0.1:2379", 4)
	got := fmt.Sprint(Suspects(tally.clients(tables, map[string]bool{"1": true, "2": true, "3": true, "4": true})))
	if want := "[10.0.0.2, which speaks plain 10.0.0.4, whose connection is open and was silent fd00::2, which speaks plain]"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOneHostsLoopbackDoesNotVouchForAnothers(t *testing.T) {
	loopback := netip.MustParseAddr("127.0.0.1")
	idle := Client{loopback, "10.0.0.2", Silent}
	if got := Suspects([]Client{{loopback, "10.0.0.1", TLS}, idle}); !slices.Equal(got, []Client{idle}) {
		t.Errorf("got %v", got)
	}
}

func FuzzPacket(f *testing.F) {
	f.Add(segment("10.0.0.2:1", "10.0.0.1:2379", "PRI"))
	f.Add(segment("[fd00::2]:1", "[fd00::1]:2379", "\x16\x03\x01"))
	f.Fuzz(func(t *testing.T, p []byte) {
		tally := sharedPort()
		tally.packet(p)
		for c := range tally.seen {
			if c.server.Port() != 2379 {
				t.Errorf("%s was counted as the server", c.server)
			}
		}
	})
}
