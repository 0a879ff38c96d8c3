package lab

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestForwardOutlivesAMaster(t *testing.T) {
	var masters []*httptest.Server
	var addresses []string
	for _, name := range []string{"one", "two"} {
		master := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, name)
		}))
		defer master.Close()
		masters, addresses = append(masters, master), append(addresses, master.Listener.Addr().String())
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = forward(t.Context(), listener, addresses, new(net.Dialer).DialContext) }()

	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for i, want := range []string{"one", "two"} {
		response, err := client.Get("http://" + listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if err != nil || string(got) != want {
			t.Fatalf("got %q, %v, want %q", got, err, want)
		}
		masters[i].Close()
	}
}
