//go:build !((linux || darwin) && (amd64 || arm64))

package platform

// The compiler quotes this name, which is how a Go package explains why it does not build.
const _ = silvic_net_builds_only_for_Linux_and_macOS_on_amd64_and_arm64
