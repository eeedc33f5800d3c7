// Package engine runs collectives and messages over a ring of processes.
//
// Each rank calls [Bind], and hands its [Listener.Address] to whatever launched the job. Each then calls [Connect]
// with all the addresses, in rank order, and a token that the job shares. After that, all ranks make the same calls
// in the same order. Any two may also [Send] and [Recv] messages.
//
// Results are bit-identical on every rank, and from run to run for a given world size and length. Ranks that make
// different calls all fail. Whatever fails a call is an [*Error] that names the rank at fault, and ends the group.
//
// The package builds for Linux and macOS, on amd64 and arm64.
package engine
