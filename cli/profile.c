#include "profile.h"

#include "print.h"

typedef struct kernel_figures {
    double milliseconds, teraflops, gigabytes_per_second;
} kernel_figures;

static kernel_figures figures_of(const context_kernel_report *entry) {
    const double seconds = entry->report.seconds, rate = seconds > 0 ? 1 / seconds : 0;
    return (kernel_figures){seconds * 1e3, kernel_operations(entry->kernel) * rate / 1e12,
                            kernel_bytes(entry->kernel) * rate / 1e9};
}

static void print_nodes(FILE *stream, const kernel *kernel) {
    enum { MOST_SHOWN = 6 };
    for (size_t index = 0; index < MIN(kernel->node_count, MOST_SHOWN); index++) {
        if (index > 0) fprintf(stream, ", ");
        cli_print_text(stream, kernel->nodes[index]);
    }
    if (kernel->node_count > MOST_SHOWN)
        fprintf(stream, " and %zu more", kernel->node_count - MOST_SHOWN);
}

void cli_print_profile(FILE *stream, const char *prefix, const context_report *report) {
    fprintf(stream, "%s%6s %10s %8s %8s  %-20s %s\n", prefix, "kernel", "ms", "TFLOP/s", "GB/s",
            "tactic", "nodes");
    double total = 0;
    for (size_t index = 0; index < report->kernel_count; index++) {
        const context_kernel_report *entry = &report->kernels[index];
        const kernel_figures figures = figures_of(entry);
        fprintf(stream, "%s%6zu %10.4f %8.2f %8.1f  %-20s ", prefix, index, figures.milliseconds,
                figures.teraflops, figures.gigabytes_per_second, entry->report.tactic);
        print_nodes(stream, entry->kernel);
        fputc('\n', stream);
        total += figures.milliseconds;
    }
    fprintf(stream, "%s%6s %10.4f\n%s\n", prefix, "all", total, prefix);
    fprintf(stream, "%smemory: %.2f MB between kernels, %.2f MB of weights\n", prefix,
            (double)report->scratch_bytes / 1e6, (double)report->weight_bytes / 1e6);
}

void cli_print_profile_json(const context_report *report) {
    putchar('[');
    for (size_t index = 0; index < report->kernel_count; index++) {
        const context_kernel_report *entry = &report->kernels[index];
        const kernel_figures figures = figures_of(entry);
        printf("%s\n    {\"tactic\": ", index ? "," : "");
        cli_print_json(entry->report.tactic);
        printf(", \"ms\": %.6g, \"tflops\": %.6g, \"gb_per_s\": %.6g, \"nodes\": [",
               figures.milliseconds, figures.teraflops, figures.gigabytes_per_second);
        for (size_t node = 0; node < entry->kernel->node_count; node++) {
            if (node > 0) printf(", ");
            cli_print_json(entry->kernel->nodes[node]);
        }
        printf("]}");
    }
    printf("\n  ]");
}
