// Makes the calls that no shell makes, for the tests of the observer.
//
// `call NUMBER ARGUMENT... [then NUMBER ARGUMENT...]...` makes system calls, and exits with the errno of the first that
// fails. An argument is a number, `%N` for the result of call N, `hex:BYTES`, or else a string.
// The other modes are in `main`.

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static long parse(char *word, long *results) {
    char *end;
    long number = strtol(word, &end, 0);
    if (*word && !*end) return number;
    if (*word == '%') return results[atoi(word + 1)];
    if (strncmp(word, "hex:", 4) != 0) return (long)word;

    unsigned char *bytes = calloc(4096, 1);
    for (int index = 0; word[4 + 2 * index]; index++) sscanf(word + 4 + 2 * index, "%2hhx", bytes + index);
    return (long)bytes;
}

static int make_calls(char **words) {
    long results[16];
    for (int index = 0; *words; index++) {
        long values[7] = {0};
        for (int count = 0; *words && strcmp(*words, "then") != 0; count++) values[count] = parse(*words++, results);
        if (*words) words++;
        results[index] = syscall(values[0], values[1], values[2], values[3], values[4], values[5], values[6]);
        if (results[index] == -1) return errno;
    }
    return 0;
}

static void *execute(void *words) {
    execvp(*(char **)words, words);
    _exit(127);
}

static void *open_file(void *path) {
    close(open(path, O_RDONLY));
    return NULL;
}

// Port 0 stands for a server of this process.
static int reach(char *how, int port) {
    int is_stream = strncmp(how, "tcp", 3) == 0;
    int type = is_stream ? SOCK_STREAM : SOCK_DGRAM;
    struct sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *pointer = (struct sockaddr *)&address;
    socklen_t length = sizeof address;
    if (port == 0) {
        int server = socket(AF_INET, type, 0);
        if (bind(server, pointer, length) || getsockname(server, pointer, &length)) return errno;
        if (is_stream && listen(server, 1)) return errno;
    }

    int client = socket(AF_INET, strcmp(how, "tcp-nonblocking") == 0 ? type | SOCK_NONBLOCK : type, 0);
    struct iovec content = {"x", 1};
    struct mmsghdr message = {{pointer, length, &content, 1}};
    if (strcmp(how, "sendto") == 0) return sendto(client, "x", 1, 0, pointer, length) < 0 ? errno : 0;
    if (strcmp(how, "sendmsg") == 0) return sendmsg(client, &message.msg_hdr, 0) < 0 ? errno : 0;
    if (strcmp(how, "sendmmsg") == 0) return sendmmsg(client, &message, 1, 0) < 0 ? errno : 0;
    if (connect(client, pointer, length) == 0) return 0;
    if (errno != EINPROGRESS) return errno;

    int error;
    length = sizeof error;
    poll(&(struct pollfd){client, POLLOUT}, 1, -1);
    getsockopt(client, SOL_SOCKET, SO_ERROR, &error, &length);
    return error;
}

int main(int count, char **words) {
    pthread_t threads[16];
    char *mode = words[1];
    if (strcmp(mode, "reach") == 0) return reach(words[2], atoi(words[3]));
    if (strcmp(mode, "is-root") == 0) return geteuid() != 0;
    if (strcmp(mode, "32-bit") == 0) {
        long getpid_number = 20;
        __asm__ volatile("int $0x80" : "+a"(getpid_number) : : "r8", "r9", "r10", "r11");
        return 0;
    }
    if (strcmp(mode, "threads") == 0) {
        for (int index = 2; index < count; index++) pthread_create(&threads[index], NULL, open_file, words[index]);
        for (int index = 2; index < count; index++) pthread_join(threads[index], NULL);
        return 0;
    }
    if (strcmp(mode, "exec-in-thread") == 0) {
        pthread_create(threads, NULL, execute, words + 2);
        for (;;) pause();
    }
    if (strcmp(mode, "vfork") == 0) {
        int status;
        if (vfork() == 0) execute(words + 2);
        wait(&status);
        return WEXITSTATUS(status);
    }
    return make_calls(words + 1);
}
