package engine

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"silvic-net/engine/internal/wire"
)

func (f *forwarders) dataFrom(rank int) []*relayed {
	return slices.DeleteFunc(f.connections(), func(r *relayed) bool { return r.hello.Purpose != wire.Data || r.hello.From != rank })
}

func TestALinkGrowsItsStreamsAtALargeCallAndGivesTheSameBits(t *testing.T) {
	for streams, options := range map[int]Options{8: {}, 1: {Streams: 1}, 3: {Streams: 3, Unencrypted: true, RingOnly: true}} {
		f := &forwarders{}
		group := f.join(t, 2, options)
		checkAllreduce[float64](t, group, 0, 100, Sum)
		require.Len(t, f.dataFrom(0), 1)
		for trial, n := range []int{51_000, 1_200_001, 7, 9000, 51_000} {
			checkAllreduce[float64](t, group, uint64(trial), n, Sum)
			require.Eventually(t, func() bool { return len(group[0].member.Links.Get(1, true).Descriptors()) == streams }, deadline, time.Millisecond)
		}
		require.Len(t, f.dataFrom(0), streams)
		for _, further := range f.dataFrom(0)[1:] {
			require.Equal(t, options.Unencrypted, further.hello.Session == [16]byte{}, "it needs no TLS of its own")
		}
	}
}

func exchange(t *testing.T, group []*TCPCollective, n int) {
	allSucceed(t, together(len(group), func(r int) error {
		previous, got := (r+len(group)-1)%len(group), make([]int32, n)
		err := SendRecv(group[r], slices.Repeat([]int32{int32(r) + 1<<30}, n), (r+1)%len(group), got, previous, 0)
		if err == nil && !slices.Equal(got, slices.Repeat([]int32{int32(previous) + 1<<30}, n)) {
			return fmt.Errorf("rank %d got a wrong message", r)
		}
		return err
	}))
}

func TestAResetBetweenCallsHealsUnnoticed(t *testing.T) {
	for name, ring := range map[string]bool{"auto": false, "ring": true} {
		t.Run(name, func(t *testing.T) {
			f := &forwarders{}
			group := f.join(t, 3, Options{RingOnly: ring})
			for trial, n := range []int{1, 1, 20_000, 20_000, 1, 40_000} {
				checkAllreduce[float64](t, group, uint64(trial), n, Sum)
				exchange(t, group, n)
				for _, r := range f.connections() {
					if trial%2 == 0 {
						r.reset()
					} else {
						f.forget(r)
					}
				}
			}
			checkAllreduce[float64](t, group, 0, 1, Sum)
		})
	}
}

func TestResetsInTheMiddleOfCallsGiveRightResultsOrNameTheLink(t *testing.T) {
	for _, n := range []int{10, 30_000, 3_000_000} {
		f, done := &forwarders{}, make(chan struct{})
		group := f.join(t, 3, Options{})
		go func() {
			defer close(done)
			for range 5 {
				time.Sleep(100 * time.Millisecond)
				for _, r := range f.dataFrom(1) {
					r.reset()
				}
			}
		}()
		for _, err := range together(3, func(r int) error {
			for over := 0.0; over == 0; {
				data := slices.Repeat([]float64{0.1}, n)
				select {
				case <-done:
					data[0] = 1
				default:
					data[0] = 0
				}
				if err := group[r].AllreduceSumF64(data); err != nil {
					return err
				}
				if over = data[0]; slices.ContainsFunc(data[1:], func(sum float64) bool { return sum != 0.30000000000000004 }) {
					return fmt.Errorf("rank %d got a wrong result", r)
				}
			}
			return nil
		}) {
			if err != nil {
				require.Greater(t, n, 1<<20, err)
				requireError(t, err, PeerLost, -1, "broke (data that was on its way is lost)")
			}
		}
	}
}

func TestOnALongLinkMidSizedSendsDoNotWaitForTheirReceives(t *testing.T) {
	f := &forwarders{change: func(_ wire.Hello, data []byte) []byte {
		if len(data) == 1 { // the end of a handshake, by which a rank behind a forwarder measures the round trip
			time.Sleep(20 * time.Millisecond)
		}
		return data
	}}
	group := f.join(t, 2, Options{})
	exchange(t, group, 32<<10)
	for i := range 16 {
		require.NoError(t, Send(group[0], slices.Repeat([]float64{float64(i) + 0.1}, 16<<10), 1, 0))
	}
	for i := range 16 {
		got := make([]float64, 16<<10)
		require.NoError(t, Recv(group[1], got, 0, 0))
		require.Equal(t, float64(i)+0.1, got[len(got)-1])
	}
}
