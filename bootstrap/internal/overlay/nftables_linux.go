package overlay

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"golang.org/x/sys/unix"
)

func nftTable(ipv4 bool) *nftables.Table {
	if ipv4 {
		return &nftables.Table{Name: ruleTag, Family: nftables.TableFamilyIPv4}
	}
	return &nftables.Table{Name: ruleTag, Family: nftables.TableFamilyIPv6}
}

// syncNFTables masquerades on a host without iptables, by talking to the kernel itself. Such a
// host has no FORWARD policy of Docker's to get past.
func syncNFTables(_ context.Context, subnet netip.Prefix) (changed bool, err error) {
	conn, err := nftables.New()
	if err != nil {
		return false, fmt.Errorf("open nftables: %w", err)
	}
	table := nftTable(subnet.Addr().Is4())
	postrouting := &nftables.Chain{
		Name: "postrouting", Table: table, Type: nftables.ChainTypeNAT,
		Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource,
	}
	wanted := masqueradeRules(subnet)
	comment := userdata.AppendString(nil, userdata.TypeComment, "pods "+subnet.String())
	// Listing a missing table fails, and calls for the same remedy as a wrong list.
	have, err := conn.GetRules(table, postrouting)
	if err == nil && len(have) == len(wanted) && slices.Equal(have[0].UserData, comment) {
		return false, nil
	}
	conn.AddTable(table)
	conn.AddChain(postrouting)
	conn.FlushChain(postrouting)
	for _, exprs := range wanted {
		conn.AddRule(&nftables.Rule{Table: table, Chain: postrouting, Exprs: exprs, UserData: comment})
	}
	if err := conn.Flush(); err != nil {
		return false, fmt.Errorf("write nftables table %s: %w", ruleTag, err)
	}
	return true, nil
}

// masqueradeRules are the two nat rules of chains, in the kernel's terms.
func masqueradeRules(subnet netip.Prefix) [][]expr.Any {
	size := uint32(subnet.Addr().BitLen() / 8)
	source := uint32(8) // the address's offset in the IP header; the destination follows it
	if subnet.Addr().Is4() {
		source = 12
	}
	inSubnet := func(offset uint32, op expr.CmpOp) []expr.Any {
		return []expr.Any{
			&expr.Payload{DestRegister: 1, Base: expr.PayloadBaseNetworkHeader, Offset: offset, Len: size},
			&expr.Bitwise{
				SourceRegister: 1, DestRegister: 1, Len: size,
				Mask: net.CIDRMask(subnet.Bits(), subnet.Addr().BitLen()), Xor: make([]byte, size),
			},
			&expr.Cmp{Op: op, Register: 1, Data: subnet.Addr().AsSlice()},
		}
	}
	bridge := make([]byte, unix.IFNAMSIZ)
	copy(bridge, bridgeName)
	masquerade := []expr.Any{
		&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: 1},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: bridge},
		&expr.Masq{FullyRandom: true},
	}
	return [][]expr.Any{
		slices.Concat(inSubnet(source, expr.CmpOpEq), inSubnet(source+size, expr.CmpOpNeq), masquerade),
		slices.Concat(inSubnet(source, expr.CmpOpNeq), inSubnet(source+size, expr.CmpOpEq), masquerade),
	}
}

func removeNFTables() error {
	conn, err := nftables.New()
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}
	tables, _ := conn.ListTables() // a kernel without nftables has no table of ours
	for _, table := range tables {
		if table.Name == ruleTag {
			conn.DelTable(table)
		}
	}
	if err := conn.Flush(); err != nil {
		return fmt.Errorf("delete nftables table %s: %w", ruleTag, err)
	}
	return nil
}
