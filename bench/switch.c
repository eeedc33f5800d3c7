// A switch with latency. It joins the TUN devices wire0, wire1 and on, where wireK has the address 10.77.0.(K+1).
//
//   switch PORTS DELAY_MICROSECONDS MEGABITS CONNECTION_MEGABITS
//
// Each port sends, and receives, at most MEGABITS a second, and each packet takes DELAY to cross. Unless
// CONNECTION_MEGABITS is 0, each TCP connection is first held to that rate, as in a cloud. The queues have no
// limit, so no packet is lost. It prints a line once the devices exist, and ends with its parent.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <math.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { MAX_PORTS = 254, IPV4_HEADER = 20, DESTINATION_LAST_BYTE = 19 };
enum { KEY_AT = 12, KEY_SIZE = 12 }; // a packet's addresses and ports

typedef struct packet {
	struct packet *next;
	double due; // when it leaves its queue
	int size, from, to;
	unsigned char bytes[];
} packet;

typedef struct {
	packet *head, *tail;
	double free_at; // when the line has carried all that is queued
} queue;

static int ports;
static double delay, line_pace, connection_pace; // a pace is in seconds a byte
static struct pollfd devices[MAX_PORTS];
static queue uplinks[MAX_PORTS], downlinks[MAX_PORTS];

static double now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

// A packet leaves once the line has carried those before it, and its own bytes.
static void push(queue *q, packet *p, double arrival, double pace, double latency) {
	q->free_at = fmax(arrival, q->free_at) + p->size * pace;
	p->due = q->free_at + latency;
	p->next = NULL;
	*(q->head ? &q->tail->next : &q->head) = p;
	q->tail = p;
}

static double next_due(const queue *q) { return q->head ? q->head->due : INFINITY; }

static packet *pop_due(queue *q, double time) {
	if (next_due(q) > time) return NULL;
	packet *p = q->head;
	q->head = p->next;
	return p;
}

// A connection has a queue of its own for as long as that holds a packet.
typedef struct connection {
	struct connection *next;
	queue waiting;
} connection;

static connection *connections;

static queue *queue_of(const packet *p) {
	connection **c = &connections;
	while (*c && memcmp((*c)->waiting.head->bytes + KEY_AT, p->bytes + KEY_AT, KEY_SIZE)) c = &(*c)->next;
	if (!*c && !(*c = calloc(1, sizeof **c))) err(1, "cannot queue a packet");
	return &(*c)->waiting;
}

// Passes the packets that their connections' cap lets through to the uplinks, and returns when the next one is due.
static double release_capped(double time) {
	double next = INFINITY;
	for (connection **place = &connections, *c; (c = *place);) {
		for (packet *p; (p = pop_due(&c->waiting, time));) push(&uplinks[p->from], p, p->due, line_pace, 0);
		next = fmin(next, next_due(&c->waiting));
		if (c->waiting.head) place = &c->next;
		else *place = c->next, free(c);
	}
	return next;
}

static void create_device(int port) {
	struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
	snprintf(request.ifr_name, IFNAMSIZ, "wire%d", port);
	int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request)) err(1, "cannot create the TUN device %s", request.ifr_name);
	devices[port] = (struct pollfd){.fd = fd, .events = POLLIN};
}

// Queues all that a host has sent.
static void receive(int port) {
	static unsigned char buffer[1 << 16];
	for (int size; (size = read(devices[port].fd, buffer, sizeof buffer)) >= IPV4_HEADER;) {
		int version = buffer[0] >> 4, to = buffer[DESTINATION_LAST_BYTE] - 1;
		if (version != 4 || to < 0 || to >= ports) continue;
		packet *p = malloc(sizeof *p + size);
		if (!p) err(1, "cannot queue a packet");
		p->size = size;
		p->from = port, p->to = to;
		memcpy(p->bytes, buffer, size);
		if (connection_pace && size >= KEY_AT + KEY_SIZE) push(queue_of(p), p, now(), connection_pace, 0);
		else push(&uplinks[port], p, now(), line_pace, 0);
	}
}

// Moves on the packets that are due, and returns when the next one is.
static double forward(void) {
	double time = now(), next = fmin(time + 1, release_capped(time));
	for (int port = 0; port < ports; port++)
		for (packet *p; (p = pop_due(&uplinks[port], time));) push(&downlinks[p->to], p, p->due, line_pace, delay);
	for (int port = 0; port < ports; port++) {
		// A write fails only while the device is down, when a real port drops the packet too.
		for (packet *p; (p = pop_due(&downlinks[port], time)); free(p)) (void)!write(devices[port].fd, p->bytes, p->size);
		next = fmin(next, fmin(next_due(&uplinks[port]), next_due(&downlinks[port])));
	}
	return next;
}

int main(int argc, char **argv) {
	if (argc != 5 || (ports = atoi(argv[1])) < 1 || ports > MAX_PORTS || atof(argv[3]) <= 0)
		errx(2, "usage: switch PORTS DELAY_MICROSECONDS MEGABITS CONNECTION_MEGABITS, with 1 to %d ports", MAX_PORTS);
	delay = atof(argv[2]) * 1e-6;
	line_pace = 8 / (atof(argv[3]) * 1e6);
	connection_pace = atof(argv[4]) > 0 ? 8 / (atof(argv[4]) * 1e6) : 0;

	prctl(PR_SET_PDEATHSIG, SIGTERM);
	// Packets must be on time even while spinning ranks fill every core.
	prctl(PR_SET_TIMERSLACK, 1);
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){.sched_priority = 10}))
		warn("packets may be late, for lack of real-time priority");

	for (int port = 0; port < ports; port++) create_device(port);
	puts("ready");
	fflush(stdout);

	for (;;) {
		double next = forward(), wait = fmin(fmax(next - now(), 0), 0.5);
		ppoll(devices, ports, &(struct timespec){.tv_nsec = wait * 1e9}, NULL);
		for (int port = 0; port < ports; port++)
			if (devices[port].revents) receive(port);
	}
}
