/* measure FILE COMMAND...: runs the command, and adds a line to the file with its elapsed and CPU
 * milliseconds and the kilobytes of its largest process. A base need not have time(1) or Python. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static long milliseconds(struct timeval time) { return time.tv_sec * 1000L + time.tv_usec / 1000; }

int main(int count, char **words) {
  struct timeval began, ended;
  struct rusage used;
  int status;
  if (count < 3) return 2;
  gettimeofday(&began, NULL);
  pid_t child = fork();
  if (child == 0) {
    execvp(words[2], words + 2);
    perror(words[2]);
    _exit(127);
  }
  if (child < 0 || wait4(child, &status, 0, &used) < 0) {
    perror("measure");
    return 126;
  }
  gettimeofday(&ended, NULL);
  FILE *file = fopen(words[1], "a");
  if (file) {
    fprintf(file, "%ld %ld %ld\n", milliseconds(ended) - milliseconds(began),
            milliseconds(used.ru_utime) + milliseconds(used.ru_stime), used.ru_maxrss);
    fclose(file);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
