package proxy

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"
)

const childVariable = "PROXY_BENCHMARK_SERVER"

// TestMain is also the benchmark's proxy, which needs a process of its own for its memory and
// descriptors to be told from the clients' and the server's. It prints its address, and then the
// memory that it uses for each line of input.
func TestMain(m *testing.M) {
	server := os.Getenv(childVariable)
	if server == "" {
		m.Run()
		return
	}
	fmt.Println(proxyTo(context.Background(), server))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		fmt.Println(stats.HeapInuse + stats.StackInuse)
	}
}

func startChild(b *testing.B, server string) (address string, memory func() float64) {
	cmd := exec.CommandContext(b.Context(), must(os.Executable()))
	cmd.Env = append(os.Environ(), childVariable+"="+server)
	in, out := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = cmd.Wait() })
	must(fmt.Fscanln(out, &address))
	return address, func() (bytes float64) {
		must(fmt.Fprintln(in))
		must(fmt.Fscanln(out, &bytes))
		return bytes
	}
}

// BenchmarkOpenConnections holds 5,000 connections, and sends a byte there and back on each.
func BenchmarkOpenConnections(b *testing.B) {
	const connections = 5000
	proxied, memory := startChild(b, listenTCP(b, func(conn *net.TCPConn) {
		for one := make([]byte, 1); ; {
			if _, err := conn.Read(one); err != nil {
				return
			}
			_, _ = conn.Write(one)
		}
	}))
	before, one := memory(), make([]byte, 1)
	echo := func(conn net.Conn) {
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		must(conn.Write(one))
		must(conn.Read(one))
	}
	clients := make([]net.Conn, connections)
	for i := range clients {
		clients[i] = must(net.Dial("tcp", proxied))
		b.Cleanup(func() { _ = clients[i].Close() })
		echo(clients[i])
	}
	for b.Loop() {
		for _, conn := range clients {
			echo(conn)
		}
	}
	b.ReportMetric((memory()-before)/connections/1e3, "kB/conn")
}
