package rendezvous

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/link"
	"silvic-net/engine/internal/network"
	"silvic-net/engine/internal/wire"
)

// A tunnel between the loopback interfaces of two machines may keep the ports, so that both ends see one connection.
func TestALoopbackConnectionStaysOnItsHostOnlyIfBothEndsHaveOneKernel(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	conn, err := network.Kernel{}.Dial(t.Context(), listener.Addr().(*net.TCPAddr).AddrPort())
	require.NoError(t, err)
	defer func() { _ = conn.Close() }()

	e := &Endpoint{host: digest(network.Kernel{}.Identity())}
	theirs := wire.Hello{Path: pathOf(conn, link.Outgoing), Host: digest(network.Kernel{}.Identity())}
	require.Nil(t, e.greet(conn, theirs, link.Outgoing).remote)
	theirs.Host = digest("another boot")
	require.NotNil(t, e.greet(conn, theirs, link.Outgoing).remote)
}
